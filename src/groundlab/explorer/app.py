"""The Gradio app: two panes that show the page of the browser's address, and the controls that go between them."""

from pathlib import Path
from typing import Any

import gradio as gr

from groundlab.explorer import steering
from groundlab.explorer.actions import Actions
from groundlab.explorer.page import Address
from groundlab.explorer.rendering import part_of, render
from groundlab.explorer.shelf import Shelf
from groundlab.norms.cells import MAX_FILE_MB

# Gradio would patch the old page into the new one, and leave a form's old values behind.
_DRAW = """
const draw = () => { element.firstElementChild.innerHTML = props.value || ''; window.groundlab?.drawn(element); };
watch('value', draw);
draw();
"""
_PRIVATE: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
_AT_ONCE = 8


def _pane(name: str, script: str = "", **options: Any) -> gr.HTML:
    return gr.HTML(
        elem_id=name,
        html_template='<div class="pane"></div>',
        js_on_load=script + _DRAW,
        apply_default_css=False,
        **options,
    )


def build_app(shelf: Shelf) -> gr.Blocks:
    def fetch_part(asked: dict[str, str]) -> dict[str, str]:
        return part_of(shelf, asked["search"], asked["kind"], asked["name"])

    actions = Actions(shelf)
    with gr.Blocks(title="groundlab", analytics_enabled=False, delete_cache=(600, 3600)) as app:
        shown = gr.Textbox(visible=False)  # the address of the page that is on the screen
        form_made_for = gr.Textbox(visible=False)  # and of the last steering page, whose work stays if one returns
        script = Path(__file__).with_name("explorer.js").read_text("utf-8")
        above = _pane("above", script, server_functions=[fetch_part])
        with gr.Column(visible=False) as feature_panel:
            feature = _feature_controls(actions, shown)
        with gr.Column(visible=False) as steering_panel:
            form = _steering_controls(actions, shown)
        with gr.Column(visible=False) as norms_panel:
            _norms_controls(actions, shown)
        below = _pane("below")
        panels = {"feature": feature_panel, "steering": steering_panel, "norms": norms_panel}

        def show(search: str, last_steering: str) -> dict[Any, Any]:
            html_above, html_below, page = render(shelf, Address.parse(search))
            updates = {shown: search, above: html_above, below: html_below}
            updates |= {panel: gr.update(visible=name == page.panel) for name, panel in panels.items()}
            if page.panel == "steering":
                if search == last_steering:
                    return updates
                updates[form_made_for] = search
            controls = {"feature": feature, "steering": form}.get(page.panel or "", {})
            return updates | {controls[name]: gr.update(**changes) for name, changes in page.controls.items()}

        outputs = [shown, form_made_for, above, below, *panels.values(), *feature.values(), *form.values()]
        gr.on(
            [app.load, above.select],
            show,
            [shown, form_made_for],
            outputs,
            js="(_, lastSteering) => [location.search, lastSteering]",
            queue=False,
            trigger_mode="always_last",
            **_PRIVATE,
        )
    return app.queue(api_open=False, default_concurrency_limit=_AT_ONCE, max_size=8 * _AT_ONCE)


def _feature_controls(actions: Actions, shown: gr.Textbox) -> dict[str, Any]:
    with gr.Row(equal_height=False):
        with gr.Column(scale=3, min_width=420) as with_model:
            text = gr.Textbox(
                label="Try your own text",
                placeholder="Type a sentence, and press Enter",
                submit_btn="Read",
                max_lines=1,
            )
            reading = _pane("reading")
        with gr.Column(scale=2, min_width=320):
            note = gr.Textbox(label="Your note", placeholder="It is saved as you type", max_lines=1)
            star = gr.Checkbox(label="Star this feature", container=False)
            saved = _pane("saved")
    describe = gr.Button("Find its sentences and tokens", elem_id="describe")
    described = _pane("described")
    text.submit(actions.read_text, [shown, text], reading, **_PRIVATE)
    note.input(actions.keep_note, [shown, note], saved, trigger_mode="always_last", **_PRIVATE)
    star.input(actions.keep_star, [shown, star], saved, trigger_mode="always_last", **_PRIVATE)
    describe.click(actions.describe, shown, described, **_PRIVATE)
    return {
        "note": note,
        "star": star,
        "with_model": with_model,
        "describe": describe,
        "reading": reading,
        "saved": saved,
        "described": described,
    }


def _steering_controls(actions: Actions, shown: gr.Textbox) -> dict[str, Any]:
    with gr.Row():
        form = {
            "features": gr.Textbox(
                label="Features", info="24/678, or several: 24/678, 17/12=0.5", scale=3, max_lines=1
            ),
            "kind": gr.Radio(
                [("Clamp", "Clamp"), ("Add", "Add")],
                value="Clamp",
                label="Edit",
                info="Hold it there, or add that much",
                scale=2,
            ),
            "amount": gr.Number(1, label="Amount", info="For each feature with no =", step=0.25, scale=2),
            "unit": gr.Radio(
                [("Doses", "dose"), ("Activation", "value")],
                value="dose",
                label="In units of",
                info="Both are stated below",
                scale=2,
                min_width=260,
            ),
        }
    with gr.Row():
        form |= {
            "mode": gr.Radio(
                [steering.CUE, steering.TEXT],
                value=steering.CUE,
                label="Ask with",
                info="A cue goes into the run's prompt",
                scale=2,
                min_width=320,
            ),
            "prompt": gr.Textbox(
                label="Cue word or text", info=f"Up to {steering.MAX_TEXT:,} characters", scale=3, max_lines=4
            ),
            "seed": gr.Number(1, label="Seed", info="For both answers", precision=0, scale=1, min_width=150),
            "max_new_tokens": gr.Slider(
                1, steering.MAX_NEW_TOKENS, 32, step=1, label="New tokens", scale=2, min_width=240
            ),
        }
    with gr.Row():
        generate, stop, curve = (
            gr.Button("Generate", variant="primary", scale=2),
            gr.Button("Stop the answers"),
            gr.Button("Dose curve"),
        )
    answers, curves = _pane("answers"), _pane("curve")
    inputs = [shown, *(form[name] for name in steering.Form._fields)]
    running = generate.click(actions.steer, inputs, answers, **_PRIVATE)
    stop.click(None, cancels=[running], **_PRIVATE)
    curve.click(actions.dose_curve, inputs, curves, **_PRIVATE)
    return form | {"answers": answers, "curves": curves}


def _norms_controls(actions: Actions, shown: gr.Textbox) -> None:
    with gr.Row():
        table = gr.File(label=f"A table of up to {MAX_FILE_MB} MB: CSV, TSV or a workbook", height=150, scale=3)
        options = gr.Textbox(
            label="Options, if the table needs any",
            info="Such as encoding=cp1252; columns=joy,size",
            submit_btn="Rank again",
            scale=2,
            max_lines=1,
        )
    gr.on([table.upload, options.submit], actions.rank_upload, [shown, table, options], _pane("uploaded"), **_PRIVATE)
