// PORT PEM: an OAuth server that rotates refresh tokens. Prints an initial refresh token at start.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";

const { default: Provider } = await import(createRequire(import.meta.url).resolve("oidc-provider"));
const [port, pem] = process.argv.slice(2);
const provider = new Provider(`https://api.localhost:${port}`, {
  clients: [
    {
      client_id: "agent",
      client_secret: "client+secret/0123456789",
      grant_types: ["client_credentials", "refresh_token", "authorization_code"],
      redirect_uris: ["https://example.com/back"],
    },
  ],
  features: { clientCredentials: { enabled: true }, introspection: { enabled: true, allowedPolicy: () => true } },
  rotateRefreshToken: true,
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
});
const grant = new provider.Grant({ accountId: "user", clientId: "agent" });
grant.addOIDCScope("offline_access");
const refreshToken = new provider.RefreshToken({
  accountId: "user",
  client: await provider.Client.find("agent"),
  grantId: await grant.save(),
  gty: "authorization_code",
  scope: "offline_access",
});
console.log(`refresh_token=${await refreshToken.save()}`);
const files = { key: readFileSync(pem), cert: readFileSync(pem) };
createServer(files, provider.callback()).listen(Number(port), "127.0.0.1");
