"""A real server on loopback, reached under another name, directly and through a TLS proxy."""

import http.client
import shutil
import ssl
import subprocess
import threading
from contextlib import ExitStack, redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import uvicorn

from conceptlever.app import server
from conceptlever.cli import main

NAME, TOKEN = "lab.test", "sixteen-letters-or-more"


@pytest.fixture(scope="module")
def served(squares, tmp_path_factory):
    """The port and output of `conceptlever serve --allow-host lab.test`, run in a thread."""
    folder, started, servers = tmp_path_factory.mktemp("network"), threading.Event(), []
    store, output = folder / "store", folder / "output"

    class Server(uvicorn.Server):
        def run(self, sockets):
            servers.append((self, sockets[0].getsockname()[1]))
            started.set()
            super().run(sockets)

    def command():
        arguments = ["serve", squares[0], "--data", squares[1], "--corrections", store, "--port", 0]
        try:
            main([*map(str, arguments), "--allow-host", NAME, "--token", TOKEN])
        finally:
            started.set()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCEPTLEVER_CACHE", str(squares[1].parent / ".cache"))
        patch.setattr(server.uvicorn, "Server", Server)
        with output.open("w") as file, redirect_stdout(file):
            (thread := threading.Thread(target=command)).start()
            started.wait()
            printed = output.read_text()  # only what has been flushed
        ((running, port),) = servers
        yield port, printed
        running.should_exit = True
        thread.join()


@pytest.fixture
def port(served):
    return served[0]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed one for 127.0.0.1, with its key in the same file."""
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not on the PATH")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "both").write_text((folder / "key").read_text() + (folder / "cert").read_text())
    return folder / "both"


def tls_proxy(stack, port, certificate, keeps_host):
    """Serves the page under /lever/ and returns its own port. nginx replaces Host by default."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            headers = {k: v for k, v in self.headers.items() if keeps_host or k != "Host"}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            behind = http.client.HTTPConnection("127.0.0.1", port)
            path = self.path.removeprefix("/lever")
            behind.request(self.command, path, body, headers | {"X-Forwarded-Proto": "https"})
            reply = behind.getresponse()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())
            behind.close()

        do_GET = do_PATCH = forward  # noqa: N815

    proxy = stack.enter_context(HTTPServer(("127.0.0.1", 0), Forward))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
    stack.callback(proxy.shutdown)
    return proxy.server_port


def work_as_a_browser(client, origin):
    """The name is only a word in the headers: every connection goes to 127.0.0.1."""
    refused = client.get("", headers={"Accept": "text/html"})
    assert (refused.status_code, refused.headers["content-type"][:9]) == (401, "text/html")
    assert "<p>This page needs a token." in refused.text
    entered = client.get(f"?token={TOKEN}")
    assert entered.next_request.url == client.base_url
    cookie, *flags = entered.headers["set-cookie"].split("; ")
    assert ("Secure" in flags) == origin.startswith("https")
    client.headers["Cookie"] = cookie
    assert "<title>" in client.get("").raise_for_status().text
    case = client.get("api/cases").json()["cases"][0]["id"]
    for sender, site, status in [
        (origin, "same-origin", 200),
        ("https://other.test", "same-origin", 403),
        (f"https://{NAME}:1", "same-site", 403),
    ]:
        headers, body = {"Origin": sender, "Sec-Fetch-Site": site}, {"answers": {"red": "no"}}
        reply = client.patch(f"api/cases/{case}/answers", json=body, headers=headers)
        assert reply.status_code == status


def test_the_link_is_printed_before_serving_starts(served):
    port, printed = served
    assert printed == f"http://{NAME}:{port}/?token={TOKEN}\n"


def test_the_page_works_under_an_allowed_name_and_under_no_other(port):
    host = {"Host": f"{NAME}:{port}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}/", headers=host, trust_env=False
    ) as client:
        work_as_a_browser(client, f"http://{NAME}:{port}")
        other = client.get("api/about", headers={"Host": f"other.test:{port}"})
        assert (other.status_code, "not served under" in other.json()["detail"]) == (403, True)


@pytest.mark.parametrize("keeps_host", [True, False])
def test_the_page_works_behind_a_tls_proxy(port, certificate, keeps_host):
    with ExitStack() as stack:
        outer = tls_proxy(stack, port, certificate, keeps_host)
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{outer}/lever/",
            headers={"Host": f"{NAME}:{outer}"},
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
        )
        work_as_a_browser(stack.enter_context(client), f"https://{NAME}:{outer}")
