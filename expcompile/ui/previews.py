"""What an experiment compiles to, a tab for each. Only the open tab is worked out, and nothing is written."""

import contextlib
import functools
import re

import streamlit as st

from expcompile import ConfigError, ExpcompileError, Experiment
from expcompile.advice.check import check_paths
from expcompile.advice.graph import cost, stage_graph
from expcompile.phrases import counted
from expcompile.ui.downloads import download_buttons
from expcompile.ui.draft import CheckedText
from expcompile.ui.safe_text import printable, say, show_code, show_problems

HEIGHT = 470


def draw(compiled: CheckedText) -> None:
    experiment, problems = compiled
    # Half-typed text does not compile, and must not close the tab that is being watched.
    if experiment:
        st.session_state["has_tab"] = {"Points": bool(experiment.points()), "Stages": bool(experiment.stages())}
    has_tab = st.session_state.get("has_tab", {})
    views = {"sbatch": _sbatch, "Command": _command, "Environment": _environment, "Checks": _checks, "Config": _config}
    views |= {name: view for name, view in {"Points": _points, "Stages": _stages}.items() if has_tab.get(name)}
    for tab, view in zip(st.tabs(list(views), key="preview", on_change="rerun"), views.values(), strict=True):
        if not tab.open:
            continue
        with tab:
            if experiment and view is _sbatch:  # on top, where a new warning cannot move it from under a click
                row = st.container(horizontal=True, vertical_alignment="center")
                with contextlib.suppress(ExpcompileError), row:  # the error is shown below
                    download_buttons(list(_sbatch_files(experiment)), experiment.sbatch_files, "sbatch")
                    st.caption(size_of(experiment))
            if not experiment or view is not _checks:
                show_problems(problems)
            try:
                if experiment:
                    view(experiment)
            except ExpcompileError as error:
                if not (isinstance(error, ConfigError) and set(error.problems) <= set(problems)):
                    say("error", str(error))


def size_of(experiment: Experiment) -> str:
    points, stages = len(experiment.points()), len(experiment.stages())
    count, noun = (points, "point") if points else (stages, "stage") if stages else (1, "job")
    jobs = f" in {counted(sum(stage.jobs for stage in stage_graph(experiment)), 'job')}" if points and stages else ""
    return f"{counted(count, noun)}{jobs}, {cost(experiment.gpu_hours()) or 'no GPU'}"


@functools.lru_cache(maxsize=1)
def _sbatch_files(experiment: Experiment) -> dict[str, str]:
    return experiment.sbatch_files(write=False)


def _sbatch(experiment: Experiment) -> None:
    files = _sbatch_files(experiment)
    name = st.selectbox("This sweep needs several scripts", list(files)) if len(files) > 1 else next(iter(files))
    show_code(files[name], "bash", HEIGHT - 70 * (len(files) > 1))


def _command(experiment: Experiment) -> None:
    show_code(experiment.command(write=False), "bash", HEIGHT, wrap=True)
    _note_first_point(experiment)


def _environment(experiment: Experiment) -> None:
    show_code(experiment.env_exports(), "bash", HEIGHT, wrap=True)
    conda, modules = experiment.env_set_up().values()
    st.text(printable(f"Conda environment: {conda or 'none'}. Modules: {' '.join(modules) or 'none'}."))


def _checks(experiment: Experiment) -> None:
    in_full = st.button("Run the whole preflight", help="It may start the experiment's interpreter, to find a module.")
    if problems := experiment.preflight() if in_full else check_paths(experiment):
        show_problems(problems)
    elif in_full:
        say("success", "Every check that can be made on this machine passes.")
    else:
        say("success", "No path, program or variable that can be checked from here is missing.")
    if paths := experiment.data_files():
        st.caption("The paths that are checked")
        show_code("\n".join(paths), None, min(HEIGHT, 40 + 20 * len(paths)))


def _config(experiment: Experiment) -> None:
    composed = experiment.hydra_overrides is not None and st.toggle("As the Hydra app composes it")
    show_code(experiment.hydra_config(compose=bool(composed)), "yaml", HEIGHT)
    _note_first_point(experiment)


def _note_first_point(experiment: Experiment) -> None:
    if experiment.points():
        st.caption("Of the sweep's first point.")


def _points(experiment: Experiment) -> None:
    points = experiment.points()
    st.markdown(f"**{size_of(experiment)}**")
    table = {"Point": list(points), "Values": [printable(label) for label in points.values()]}
    st.dataframe(table, hide_index=True, height=min(HEIGHT, 35 * len(points) + 34), row_height=35)


def _stages(experiment: Experiment) -> None:
    lines = [
        'digraph { bgcolor="transparent"; ranksep=0.3; edge [color="#8a94a3"]',
        'node [shape=box, style="filled,rounded", fillcolor="#e3eefc", color="#3b82d6", fontname="sans-serif"]',
        "node [fontsize=11, width=3.2]",
    ]
    for stage in stage_graph(experiment):
        # The compiler allows no quote or backslash in a stage's name, but a swept key may have any.
        facts = (stage.name, re.sub(r'["\\]', "?", printable(stage.how_many)), stage.size, cost(stage.gpu_hours))
        label = "\\n".join(filter(None, facts))
        lines.append(f'"{stage.name}" [label="{label}", peripheries={1 + (stage.jobs > 1)}]')
        lines += [f'"{before}" -> "{stage.name}"' for before in stage.after]
    st.markdown(f"**{size_of(experiment)}**")
    st.graphviz_chart("\n".join([*lines, "}"]))
    st.code(printable("\n".join(experiment.notes)), None, wrap_lines=True)
