import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

import pytest

import groundlab as gl


def status(url, data=None, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, headers)).status
    except HTTPError as error:
        return error.code


def test_it_serves_no_files_and_only_this_machines_pages(runs, serve, monkeypatch, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("x")
    for name, value in (("SERVER_NAME", "0.0.0.0"), ("SHARE", "True"), ("ALLOWED_PATHS", str(tmp_path))):
        monkeypatch.setenv(f"GRADIO_{name}", value)
    url = serve(runs)
    assert url.startswith("http://127.0.0.1:") and status(url) == 200
    assert [status(f"{url}gradio_api/file={path}") for path in (secret, runs[0] / "manifest.json")] == [403, 403]
    assert status(url, Host="another.example") == 403
    assert status(url + "gradio_api/queue/join", b"{}", **{"Sec-Fetch-Site": "cross-site"}) == 403
    assert status(url + "gradio_api/queue/join", b"{}", **{"Content-Length": str(2**21)}) == 413


def test_any_other_address_needs_a_password(runs, serve, monkeypatch, groundlab):
    code, _, error = groundlab("explore", runs[0], "--host", "0.0.0.0")
    assert code == 2 and "GROUNDLAB_PASSWORD" in error
    monkeypatch.setenv("GROUNDLAB_PASSWORD", "long enough")
    url = serve(runs)
    assert status(url + "config") == 401 and status(url + "gradio_api/component_server", b"{}") == 401
    assert [
        status(url + "login", f"username=groundlab&password={own}".encode()) for own in ("wrong", "long+enough")
    ] == [400, 200]


def test_a_folder_that_is_no_run_and_a_port_in_use_are_named(runs, serve, tmp_path):
    with pytest.raises(gl.GroundlabError, match="holds no run"):
        serve([tmp_path / "nowhere"])
    with pytest.raises(gl.GroundlabError, match="--port"):
        serve(runs, port=int(serve(runs).split(":")[2].strip("/")))


def test_browsing_needs_no_torch(runs):
    script = (
        "import sys; from groundlab.explorer import app, rendering as r;"
        "shelf = app.Shelf(sys.argv[1:]); app.build_app(shelf);"
        "pages = [r.render(shelf, r.Address(view=view, layer='1', feature='2')).page for view in r.VIEWS];"
        "[r.to_svg(make()) for page in pages for make in page.figures.values()];"
        "assert 'torch' not in sys.modules and 'problem' not in [page.template for page in pages]"
    )
    assert subprocess.run([sys.executable, "-c", script, *runs]).returncode == 0


def test_the_launcher_is_the_command():
    launcher = Path(__file__).parents[2] / "apps/explorer.py"
    assert "--port" in subprocess.run([sys.executable, launcher, "--help"], capture_output=True, text=True).stdout
