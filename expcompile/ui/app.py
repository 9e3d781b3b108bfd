"""One run of the Streamlit script: finds this tab's draft, and draws the page that was asked for."""

import functools

import streamlit as st

from expcompile.ui import compose_page, results_page, runs_page, share_page
from expcompile.ui.downloads import send_download
from expcompile.ui.draft import Draft
from expcompile.ui.safe_text import asset, attempt, show_notice

_DRAFTS: dict[str, Draft] = {}
_MOST_DRAFTS = 200
_PAGES = {
    "compose": ("Compose", compose_page.draw),
    "share": ("Share a machine", share_page.draw),
    "runs": ("Runs", runs_page.draw),
    "results": ("Results", results_page.draw),
}


def draw(first_file: str | None) -> None:
    st.set_page_config("expcompile", layout="wide", initial_sidebar_state=290)
    st.html(f"<style>{asset('page.css')}</style>")
    draft = _draft(first_file)

    pages = {
        path: st.Page(functools.partial(body, draft), title=title, url_path=path, default=path == "compose")
        for path, (title, body) in _PAGES.items()
    }
    chosen = st.navigation(list(pages.values()), position="top")
    if wanted := st.session_state.pop("go_to", None):
        st.switch_page(pages[wanted], query_params={"draft": draft.id})
    show_notice()
    chosen.run()
    send_download()


def _draft(first_file: str | None) -> Draft:
    """The address names the draft, so that a reload finds it again. It takes a copy, as it may be a second tab."""
    if "draft" not in st.session_state:
        earlier = _DRAFTS.get(st.query_params.get("draft", ""))
        own = earlier.copy() if earlier else Draft()
        if first_file and not earlier:
            attempt(own.open, first_file)
        st.session_state["draft"] = own
    draft: Draft = st.session_state["draft"]
    if st.query_params.get("draft") != draft.id:
        st.query_params["draft"] = draft.id
    _DRAFTS[draft.id] = _DRAFTS.pop(draft.id, draft)  # the latest used come last
    for old in list(_DRAFTS)[:-_MOST_DRAFTS]:
        _DRAFTS.pop(old, None)
    return draft
