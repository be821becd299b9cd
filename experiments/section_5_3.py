"""Section 5.3 of "The Grounding Gap": steer this run's winners, and the five features of the paper's Appendix H.2.

    python experiments/section_5_3.py [CONFIG] [--out RUN] [--set KEY=VALUE]...

CONFIG is gemma-3-4b by default. The paper's features exist only in that preset's SAEs, so with any other, such as
`demo --set norms=troche`, only the winners are steered.
"""

import argparse

import pandas as pd

import groundlab as gl
from groundlab.config import parse_override
from groundlab.report.findings import points, target_rows

# Component: the feature's layer and index, the paper's dose, and its gain in percentage points.
PUBLISHED = {
    "sensory": (22, 193, 2, 5.3),
    "motor": (29, 132, 2, 4.7),
    "internal": (29, 472, 1, 9.4),
    "social": (22, 166, 2, 14.7),
    "magnitude": (29, 733, 2, 1.7),
}
PAPER_SAE = "gemma-scope-2-4b-it-res/layer_{}_width_16k_l0_medium"


def summarise(component, chosen_by, feature, in_filter, effect=None):
    published = f"{PUBLISHED[component][3]:+.1f}" if component in PUBLISHED else ""
    row = {"component": component, "chosen by": chosen_by, "feature": feature, "passed our filter": in_filter}
    if effect is None:
        return row | {"gain": "no dose: it has no cloze median", "published gain": published}
    return row | {
        "gain": points(effect["gain"], effect["ci_low"], effect["ci_high"]) or "no readable answers",
        "over random": points(effect["gain_over_random"], effect["over_random_low"], effect["over_random_high"]),
        "published gain": published,
    }


def compare(lab):
    lab.run()
    if reason := lab.folder.manifest["steering_unavailable"]:
        raise gl.GroundlabError(f"Steering is unavailable: {reason}.")
    winners = target_rows(lab.folder.read_table("steering.csv")).query("kind == 'clamp'").to_dict("records")
    rows = [summarise(row["condition"], "us", f"{row['layer']:.0f}/{row['feature']:.0f}", True, row) for row in winners]

    saes, candidates = lab.folder.manifest["saes"], lab.candidates()
    passed = set(zip(candidates["layer"], candidates["feature"], strict=True))
    clamps = {}
    for component, (layer, index, dose, _) in PUBLISHED.items():
        if saes.get(str(layer), {}).get("name") != PAPER_SAE.format(layer):
            continue
        if (feature := lab.feature(layer, index)).dose_unit:
            clamps[component] = gl.Clamp(feature, dose=dose)
        else:
            rows.append(summarise(component, "the paper", str(feature), False))
    if clamps:
        effects = lab.ablation(list(clamps.values())).set_index(["condition", "category"])
    for component, clamp in clamps.items():
        effect = effects.loc[repr(clamp), lab.config.steering.components[component].target]
        in_filter = (clamp.layer, clamp.feature.index) in passed
        rows.append(summarise(component, "the paper", str(clamp.feature), in_filter, effect))
    return pd.DataFrame(rows).fillna("").sort_values("component", kind="stable")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?", default="gemma-3-4b")
    parser.add_argument("--out", default="runs/section-5-3")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    try:
        table = compare(gl.Lab.from_config(args.config, args.out, dict(map(parse_override, args.set))))
    except gl.GroundlabError as error:
        parser.exit(2, f"Error: {error}\n")
    print(table.to_string(index=False))
    print("\nGains are in percentage points of the target share, with 95% intervals. Published gains are Gemma 3 4B's.")
    if "the paper" not in set(table["chosen by"]):
        print("The paper's own features were not steered: they belong to the SAEs of gemma-3-4b.")
