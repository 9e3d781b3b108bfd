"""Downloads that are made after the click, which is also what commits a value that was only typed.

Streamlit's own button gives a file that was made before it.
"""

import base64
import io
import secrets
import zipfile
from collections.abc import Callable, Mapping

import streamlit as st

from expcompile.ui.safe_text import attempt, component

Files = Callable[[], Mapping[str, str]]


def download_buttons(names: list[str], files: Files, stem: str) -> None:
    """`files` is called only after a click, since it may copy the project's code."""
    labels = {name: name for name in names if len(names) < 3}
    if names[1:]:
        labels[f"{stem}.zip"] = f"{'both' if len(names) == 2 else 'all'} as a zip"
    for name, label in labels.items():
        if st.button(f"Download {label}", key=f"download-{name}"):
            attempt(_prepare, name, files)
            st.rerun()


def _prepare(name: str, files: Files) -> None:
    made = {name: text.encode(errors="surrogateescape") for name, text in files().items()}
    if (data := made.get(name)) is None:
        with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
            for member, content in made.items():
                entry = zipfile.ZipInfo(member)
                entry.external_attr = 0o100755 << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        data = zipped.getvalue()
    st.session_state["download"] = {"id": secrets.token_hex(8), "name": name, "base64": base64.b64encode(data).decode()}


def send_download() -> None:
    """The file is offered until the browser says that it has it."""

    def forget() -> None:
        if st.session_state.get("download", {}).get("id") == st.session_state["downloader"].get("saved"):
            del st.session_state["download"]

    if download := st.session_state.get("download"):
        component("download", has_css=False)(key="downloader", data=download, on_saved_change=forget)
