"""Serve the explorer: on this machine alone, unless it has a password."""

import ipaddress
import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groundlab.errors import GroundlabError

if TYPE_CHECKING:
    from groundlab.tasks.coder import Coder

PASSWORD_VARIABLE, USER = "GROUNDLAB_PASSWORD", "groundlab"
_MIN_PASSWORD = 8


def launch(
    runs: Sequence[str | Path], *, host: str = "127.0.0.1", port: int | None = None, coder: "Coder | None" = None
) -> Any:
    """Start serving, and return the Gradio app, which has `local_url`, `block_thread()` and `close()`."""
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if (password or not _is_loopback(host)) and len(password) < _MIN_PASSWORD:
        raise GroundlabError(
            f"To serve on {host} with a password, set {PASSWORD_VARIABLE} to {_MIN_PASSWORD} characters or more. "
            "Only 127.0.0.1 can do without one."
        )
    from groundlab.explorer.shelf import Shelf

    shelf = Shelf([runs] if isinstance(runs, str | Path) else runs, coder)
    threading.Thread(target=shelf.warm_up, daemon=True).start()
    uploads = tempfile.TemporaryDirectory(prefix="groundlab-")  # only its owner can read it
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads.name)
    import gradio as gr
    from starlette.middleware import Middleware

    from groundlab.explorer.app import build_app
    from groundlab.explorer.guard import Guard
    from groundlab.norms.cells import MAX_FILE_MB

    app = build_app(shelf)
    app.uploads = uploads  # removed with the app
    try:
        app.launch(
            server_name=host,
            server_port=port,
            auth=(USER, password) if password else None,
            auth_message=f"The user is {USER}.",
            app_kwargs={
                "middleware": [Middleware(Guard, hosts=None if password else {host, "localhost", "127.0.0.1"})]
            },
            max_file_size=MAX_FILE_MB * 2**20,
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]).set(
                block_info_text_color="*neutral_500", checkbox_border_color_dark="*neutral_400"
            ),
            css=Path(__file__).with_name("explorer.css").read_text("utf-8"),
            footer_links=[],
            prevent_thread_lock=True,
            quiet=True,
            # The environment could turn any of these on.
            **dict.fromkeys(("share", "run_history", "ssr_mode", "mcp_server", "enable_monitoring", "pwa"), False),
        )
    except OSError:
        raise GroundlabError(
            f"No port is free at {host}{f':{port}' if port else ''}. Check --host, or give another --port."
        ) from None
    return app


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
