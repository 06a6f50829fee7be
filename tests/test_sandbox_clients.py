"""Clients that ignore proxy variables, the CA variables or the `ssh` wrapper, in the sandbox."""

import base64
import subprocess

import pytest
from harness import KEY, TOOLS
from network_fixtures import serve_tunnel
from recording_server import RecordingServer
from sshd import USER, add_host, compute_fingerprint, generate_key_file, read_public_key

pytest_plugins = ["ssh_fixtures"]

NODE_PRELUDE = """
const https = require("https"), url = new URL(process.argv[1]), key = process.env.API_KEY;
const get = (agent) => https.get(url, {agent}, (response) => response.resume());
const proxy = process.env.HTTPS_PROXY, getThroughAgent = (Agent) => get(proxy && new Agent(proxy));
"""
NODE_CLIENTS = {
    "own-agent": "get(new https.Agent())",
    "axios": 'require("axios").get(url.href)',
    "https-proxy-agent-5": 'getThroughAgent(require("https-proxy-agent-5"))',
    "https-proxy-agent-7": 'getThroughAgent(require("https-proxy-agent").HttpsProxyAgent)',
    "stripe": 'require("stripe")(key, {host: url.hostname, port: url.port}).balance.retrieve()',
}
JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

class Client {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(args[0])).build();
        var client = HttpClient.newHttpClient();
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""
PARAMIKO_CLIENT = """
import paramiko, sys
client = paramiko.SSHClient()
client.load_system_host_keys()
credentials = {"password": "unused"} if sys.argv[3] == "password" else {"pkey": paramiko.ECDSAKey.generate()}
client.connect("127.0.0.1", int(sys.argv[1]), sys.argv[2], **credentials)
print(client.exec_command("echo from-library")[1].read().decode())
"""
GRADLE_PREFIX, KUBECTL = TOOLS / "conda/gradle", TOOLS / "conda/kubernetes-client/bin/kubectl"
CERTIFICATE_NOTICE = "did not accept the session's certificate"


def get_authorizations(server):
    return {request.headers["Authorization"] for request in server.requests}


@pytest.mark.parametrize("client", NODE_CLIENTS)
def test_node_client_reaches_bound_and_unbound_hosts(approving_home, upstream, certificates, client):
    command = ["node", "-e", NODE_PRELUDE + NODE_CLIENTS[client]]
    env = {"NODE_EXTRA_CA_CERTS": str(certificates.ca)}
    assert CERTIFICATE_NOTICE not in approving_home.run_agent(*command, upstream.url, env=env).stderr
    with RecordingServer(certificates) as unbound:
        approving_home.run_agent(*command, unbound.url, env=env)
    assert get_authorizations(upstream) == {f"Bearer {KEY}"}
    assert len(unbound.requests) == 1 and f"Bearer {KEY}" not in get_authorizations(unbound)


def test_node_aws_sdk_request_is_signed_with_real_key(approving_home, certificates):
    script = """
const {STSClient, GetCallerIdentityCommand} = require("@aws-sdk/client-sts");
new STSClient({region: "us-east-1", endpoint: process.argv[1]}).send(new GetCallerIdentityCommand());
"""
    access_key_id = "AKIAQ7X2M9P4K1T8R5W3"
    with RecordingServer(certificates) as server:
        body = "<GetCallerIdentityResponse><GetCallerIdentityResult/></GetCallerIdentityResponse>"
        server.routes["/"] = lambda handler: handler.write_response(body)
        flags = ["--auth", "aws-sigv4", "--env", "AWS_ACCESS_KEY_ID"]
        approving_home.add_key("sts", server, *flags, value=f"{access_key_id}\n{KEY}-aws\n")
        approving_home.run_agent("node", "-e", script, server.url)
    [authorization] = get_authorizations(server)
    assert f"Credential={access_key_id}/" in authorization


@pytest.mark.parametrize("store_type", ["installed", "PKCS12"])
def test_java_trusts_session_ca_and_its_own(approving_home, upstream, certificates, store_type):
    (approving_home.directory / "Client.java").write_text(JAVA_CLIENT)
    java, env, urls = ["java"], {}, [upstream.url]
    with RecordingServer(certificates) as unbound:
        if store_type == "PKCS12":
            # The format of `cacerts` since Java 18, with a CA that only Java trusts.
            store = approving_home.directory / "jdk/lib/security/cacerts"
            store.parent.mkdir(parents=True)
            unprotected = [f"-J-Dkeystore.pkcs12.{name}Algorithm=NONE" for name in ("certProtection", "mac")]
            options = ["-importcert", "-noprompt", "-storetype", store_type, "-file", certificates.ca]
            subprocess.run(["keytool", *unprotected, *options, "-keystore", store], check=True)
            java.append(f"-Djavax.net.ssl.trustStore={store}")
            env["JAVA_HOME"] = str(approving_home.directory / "jdk")
            urls.append(unbound.url)
        for url in urls:
            assert '"/java"' in approving_home.run_agent(*java, "Client.java", f"{url}/java", env=env).stdout
    assert get_authorizations(upstream) == {f"Bearer {KEY}"}


def test_gradle_downloads_from_bound_host(approving_home, upstream):
    upstream.routes["/"] = lambda handler: handler.write_response("println 'script applied'")
    project = approving_home.directory / "project"
    project.mkdir()
    (project / "build.gradle").write_text(f"apply from: '{upstream.url}/plugin.gradle'")
    script = "cp -r project /tmp && cd /tmp/project && gradle --no-daemon -g /tmp/gradle help"
    env = {
        "PATH": f"{GRADLE_PREFIX}/bin:{approving_home.env['PATH']}",
        "JAVA_HOME": f"{GRADLE_PREFIX}/lib/jvm",
    }
    assert "script applied" in approving_home.run_agent("sh", "-c", script, env=env, timeout=240).stdout
    assert get_authorizations(upstream) == {f"Bearer {KEY}"}


def test_openssl_and_gnutls_trust_session_ca_without_variables(approving_home, upstream):
    shell = approving_home.start_shell()
    assert '"/openssl"' in shell(f"env -i /usr/bin/curl -sS {upstream.url}/openssl")
    assert "The certificate is trusted" in shell(f"env -i /usr/bin/gnutls-cli {upstream.address}")


def test_git_with_own_proxy_setting_reaches_gateway(approving_home, upstream, certificates):
    with RecordingServer() as proxy, RecordingServer(certificates) as unbound:
        proxy.routes[unbound.address] = lambda handler: serve_tunnel(handler, unbound.socket.getsockname())
        shell = approving_home.start_shell(env={"GIT_SSL_CAINFO": str(certificates.ca)})
        for server in upstream, unbound:
            shell(f"git -c http.proxy=127.0.0.1:{proxy.server_port} ls-remote {server.url}/repository")
    assert (get_authorizations(upstream), get_authorizations(unbound)) == ({f"Bearer {KEY}"}, {None})
    assert set(proxy.get_paths()) == {unbound.address}


@pytest.mark.parametrize("client", ["curl", "npm", "kubectl", "stripe-python"])
def test_client_with_pinned_ca_gets_one_notice(approving_home, upstream, certificates, client):
    ca, url = approving_home.directory / "ca.pem", upstream.url
    ca.write_bytes(certificates.ca.read_bytes())
    (approving_home.directory / "kubeconfig").write_text(
        f"clusters: [{{name: c, cluster: {{server: '{url}', "
        f"certificate-authority-data: {base64.b64encode(ca.read_bytes()).decode()}}}}}]\n"
        "contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n"
    )
    stripe = (
        f"import stripe; stripe.api_base, stripe.api_key = '{url}', 'sk_test_x'; stripe.Balance.retrieve()"
    )
    command = {
        "curl": ["curl", "--cacert", ca, "--capath", "/nonexistent", url],
        "npm": ["npm", "view", "x", f"--registry={url}", f"--cafile={ca}", "--fetch-retries=0"],
        "kubectl": [KUBECTL, "--kubeconfig=kubeconfig", "--token=x", "get", "--raw=/version"],
        "stripe-python": ["python3", "-c", stripe],
    }[client]
    completed = approving_home.run_agent(*command, status=None, env={"npm_config_update_notifier": "false"})
    notices = [line for line in completed.stderr.splitlines() if CERTIFICATE_NOTICE in line]
    assert completed.returncode != 0 and len(notices) == 1, completed.stderr
    assert upstream.address in notices[0] and "$SSL_CERT_FILE" in notices[0] and not upstream.requests


def test_ssh_without_wrapper_uses_vault_key(ssh_home, server):
    user_key = generate_key_file(ssh_home.directory / "own")
    server.authorize(read_public_key(user_key))
    shell = ssh_home.start_shell()
    ssh = f"/usr/bin/ssh -o BatchMode=yes -i {user_key}"
    assert shell("bash -lc 'command -v ssh; ssh web echo login-shell'").split() == [
        "/usr/bin/ssh",
        "login-shell",
    ]
    assert shell(f"{ssh} -p {server.port} {USER}@127.0.0.1 echo by-address") == "by-address"
    assert "no_key" in shell(f"{ssh} other@web true")
    assert set(server.get_login_fingerprints()) == {compute_fingerprint(ssh_home.public_key)}
    ssh_home.run_sp("lock")
    assert "locked" in shell(f"{ssh} web true")


def test_ssh_host_added_during_session_is_captured(ssh_home, start_sshd):
    shell, server = ssh_home.start_shell(), start_sshd()
    server.authorize(ssh_home.public_key)
    add_host(ssh_home, "later", server)
    assert shell("/usr/bin/ssh -o BatchMode=yes later echo added") == "added"


@pytest.mark.parametrize("method", ["password", "publickey"])
def test_ssh_library_reaches_gateway_despite_known_real_host_key(ssh_home, server, method):
    known_hosts = ssh_home.directory / ".ssh/known_hosts"
    known_hosts.parent.mkdir()
    original = f"[127.0.0.1]:{server.port} {read_public_key(server.host_key)}\n"
    known_hosts.write_text(original)
    completed = ssh_home.run_agent("python3", "-c", PARAMIKO_CLIENT, server.port, USER, method)
    assert completed.stdout.strip() == "from-library" and known_hosts.read_text() == original
    assert server.get_login_fingerprints() == [compute_fingerprint(ssh_home.public_key)]
