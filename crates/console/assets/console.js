// Submits forms to `sp console`, displays the returned HTML, and runs WebAuthn ceremonies.

/** @typedef {[string, string][]} Form */

/** The read token. Held only in memory: cookies and web storage outlive the page or are shared. */
let token = "";
let pollController = new AbortController();
let ceremonyController = new AbortController();
let toastTimer = 0;
/** The current HTML of each region. @type {Map<string, string>} */
const regionHtml = new Map();

const getElement = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const dialog = /** @type {HTMLDialogElement} */ (getElement("dialog"));
const sleep = (/** @type {number} */ milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
/** All HTML comes from the server, which escapes untrusted text. */
const policyOptions = { createHTML: (/** @type {string} */ html) => html };
const policy = /** @type {any} */ (window).trustedTypes?.createPolicy("console", policyOptions) ?? policyOptions;

/** @param {string} path @param {object} body @param {AbortSignal} [signal] @returns {Promise<any>} */
async function post(path, body, signal) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("The console does not respond. Is `sp console` still running?");
  });
  const result = await response.json().catch(() => ({ error: `The request was refused (${response.status}).` }));
  if (!response.ok) throw new Error(result.error);
  return result;
}

/** Long-polls for the screen that the URL fragment names. */
async function pollView() {
  pollController.abort();
  const { signal } = (pollController = new AbortController());
  const [screen, query] = location.hash.slice(1).split("?");
  const form = [["screen", screen], ...new URLSearchParams(query)];
  let seen;
  while (!signal.aborted) {
    try {
      const view = await post("/view", { form, seen }, signal);
      if (signal.aborted) return;
      for (const [id, html] of Object.entries(view.regions)) replaceRegion(id, html);
      if (view.regions.nav === "") dialog.close();
      document.title = view.waiting ? `(${view.waiting}) Sealpoint` : "Sealpoint";
      getElement("offline").hidden = true;
      seen = view.version;
      // Throttled, because these screens read the log on each request.
      if (screen === "activity" || screen === "sessions") await sleep(400);
    } catch {
      if (signal.aborted) return;
      getElement("offline").hidden = false;
      seen = undefined;
      await sleep(2000);
    }
  }
}

/** Restores focus if the focused control still exists. @param {string} id @param {string} html */
function replaceRegion(id, html) {
  if (regionHtml.get(id) === html) return;
  regionHtml.set(id, html);
  const region = getElement(id);
  const getControlKey = (/** @type {Element} */ control) =>
    ["href", "name", "data-form"].map((name) => control.getAttribute(name)).join();
  const focused = region.contains(document.activeElement) && document.activeElement;
  region.innerHTML = policy.createHTML(html);
  const controls = /** @type {NodeListOf<HTMLElement>} */ (region.querySelectorAll("a, button, select"));
  if (focused) [...controls].find((control) => getControlKey(control) === getControlKey(focused))?.focus({ preventScroll: true });
  if (region.querySelector(".login")) focusFirst(region);
}

/** @param {Element} parent */
function focusFirst(parent) {
  // Unlock focuses the authentication controls, so that a passphrase is never typed into a visible field.
  const start = parent.querySelector("form:has([name=step][value=unlock]) .authentication") ?? parent;
  const controls = /** @type {NodeListOf<HTMLElement>} */ (start.querySelectorAll("form :is(input, select, textarea, button), [data-close]"));
  [...controls].find((control) => control.offsetParent)?.focus({ preventScroll: true });
}

/** Shows the fieldsets of the selected key kind. Disabled fieldsets are not submitted. */
function showFields() {
  const { needs = "", description = "" } = /** @type {HTMLElement} */ (dialog.querySelector("[name=kind] :checked"))?.dataset ?? {};
  for (const group of dialog.querySelectorAll("fieldset")) {
    if (group.dataset.for) group.hidden = group.disabled = !needs.split(" ").includes(group.dataset.for);
  }
  dialog.querySelector("[data-note]")?.replaceChildren(description);
}

/** @param {string} text @param {boolean} [failed] */
function showToast(text, failed = false) {
  const toastElement = getElement("toast");
  toastElement.textContent = text;
  toastElement.classList.toggle("bad", failed);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toastElement.replaceChildren(), failed ? 12000 : 5000);
}

/** Shows what the dialog's operation would lose. Returns false until the operator has confirmed that. */
async function confirmLoss() {
  const checkbox = /** @type {HTMLInputElement | null} */ (dialog.querySelector("[name=confirmed-loss]"));
  if (!checkbox?.form || !checkbox.parentElement) return true;
  const { loss } = await post("/loss", { form: readFormFields(checkbox.form) });
  checkbox.checked &&= checkbox.value === loss;
  checkbox.value = loss;
  checkbox.nextElementSibling?.replaceChildren(loss);
  checkbox.parentElement.hidden = !loss;
  return !loss || checkbox.checked;
}

/** Runs `action` for a form or button and displays its result or error.
 * @param {HTMLElement} source @param {() => Promise<any>} action */
async function runAction(source, action) {
  if (source.ariaBusy) return;
  const errorElement = source.closest("form")?.querySelector(".error");
  errorElement?.replaceChildren();
  source.ariaBusy = "true";
  try {
    const result = await action();
    token = result.token ?? token;
    if (result.notice) showToast(result.notice);
    for (const [name, value] of Object.entries(result.fill ?? {})) {
      /** @type {HTMLInputElement} */ (dialog.querySelector(`[name=${name}]`)).value = value;
    }
    if (result.dialog) {
      dialog.innerHTML = policy.createHTML(result.dialog);
      showFields();
      if (!dialog.open) dialog.showModal();
      focusFirst(dialog);
    } else if (!result.fill) {
      dialog.close();
    }
    // An incomplete form is reported when it is submitted.
    if (dialog.open) await confirmLoss().catch(() => {});
  } catch (error) {
    const { name, message } = /** @type {Error} */ (error);
    const text = WEBAUTHN_ERRORS[name] ?? message;
    if (errorElement?.isConnected) errorElement.textContent = text;
    else showToast(text, true);
  } finally {
    source.ariaBusy = null;
    pollView();
  }
}

/** @type {Record<string, string>} */
const WEBAUTHN_ERRORS = {
  NotAllowedError: "The passkey was cancelled, timed out or is not on this device. Nothing was changed.",
  AbortError: "The passkey was cancelled. Nothing was changed.",
  InvalidStateError: "This authenticator already holds a passkey for the vault.",
};

const decodeBase64Url = (/** @type {string} */ text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (char) => char.charCodeAt(0));
const encodeBase64Url = (/** @type {ArrayBuffer} */ bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** Calls the WebAuthn API. Binary values in `options` and in the result are base64url.
 * @param {"create" | "get"} ceremony @param {any} options @param {string[]} responseFields */
async function runCeremony(ceremony, options, responseFields) {
  options.challenge = decodeBase64Url(options.challenge);
  for (const descriptor of [options.user ?? [], options.allowCredentials ?? [], options.excludeCredentials ?? []].flat()) {
    descriptor.id = decodeBase64Url(descriptor.id);
  }
  for (const salt of Object.values(options.extensions.prf.evalByCredential ?? {})) salt.first = decodeBase64Url(salt.first);
  ceremonyController = new AbortController();
  const publicKeyCredential = /** @type {any} */ (await navigator.credentials[ceremony]({ publicKey: options, signal: ceremonyController.signal }));
  const response = Object.fromEntries(responseFields.map((part) => [part, encodeBase64Url(publicKeyCredential.response[part])]));
  const credential = { id: publicKeyCredential.id, rawId: encodeBase64Url(publicKeyCredential.rawId), type: publicKeyCredential.type, response: { userHandle: null, ...response } };
  return { credential, prf: publicKeyCredential.getClientExtensionResults().prf };
}

/** @param {{ticket: string, options: object}} challenge */
async function getAssertion({ ticket, options }) {
  const { credential, prf } = await runCeremony("get", options, ["authenticatorData", "clientDataJSON", "signature"]);
  return { ticket, answer: { credential, prf: prf?.results ? encodeBase64Url(prf.results.first) : null } };
}

/** @param {HTMLFormElement} form */
async function enrolPasskey(form) {
  const { ticket, options } = await post("/passkey/create", {});
  const { credential } = await runCeremony("create", options, ["attestationObject", "clientDataJSON"]);
  const challenge = await post("/passkey/created", { ticket, credential, name: new FormData(form).get("name") });
  return post("/passkey/tried", await getAssertion(challenge));
}

const readFormFields = (/** @type {HTMLFormElement} */ form) => /** @type {Form} */ ([...new FormData(form)]);

/** @param {HTMLFormElement} source @param {DOMStringMap} method */
async function authenticate(source, method) {
  if (!(await confirmLoss())) throw new Error("Tick the box above to confirm what is lost.");
  const form = readFormFields(source);
  const input = /** @type {HTMLInputElement} */ (source.querySelector("[data-secret]"));
  const secret = input.value;
  input.value = "";
  if (method.authMethod === "passkey") {
    return post("/execute", { form, authentication: { passkey: await getAssertion(await post("/challenge", { form })) } });
  }
  if (method.authMethod === "plugin") return post("/execute", { form, authentication: { plugin: { slot: method.slot, pin: secret } } });
  input.focus();
  // An empty PIN would count as a failed attempt.
  if (!secret.trim()) throw new Error("This operation requires authentication.");
  return post("/execute", { form, authentication: { secret } });
}

/** @param {HTMLFormElement} form */
function navigate(form) {
  location.hash = `${form.dataset.screen}?${new URLSearchParams(readFormFields(form).filter(([, value]) => value))}`;
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("button");
  if (!button) return;
  const { form, dataset } = button;
  const path = dataset.post;
  if ("close" in dataset) dialog.close();
  else if (path) runAction(button, () => post(path, { form: form ? readFormFields(form) : JSON.parse(dataset.form ?? "") }));
  else if (form && dataset.authMethod) runAction(form, () => authenticate(form, dataset));
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.dataset.screen) navigate(form);
  else runAction(form, () => ("enrol" in form.dataset ? enrolPasskey(form) : authenticate(form, {})));
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLSelectElement)) return;
  if (target.form?.dataset.screen) navigate(target.form);
  else showFields();
});

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  ceremonyController.abort();
  dialog.replaceChildren();
});

addEventListener("hashchange", () => {
  scrollTo(0, 0);
  pollView();
});
// The back-forward cache must not restore a page with its token.
addEventListener("pagehide", () => (token = ""));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
pollView();
