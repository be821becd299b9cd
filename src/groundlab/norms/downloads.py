"""Third-party files, which groundlab does not ship: under GROUNDLAB_DATA if that is set, else downloaded once."""

import os
from pathlib import Path

from groundlab.errors import GroundlabError
from groundlab.paths import cache_folder
from groundlab.store.keys import file_sha256

_RELEASE_URL = "https://raw.githubusercontent.com/odychlapanis/grounding-gap/b2f7805e50593bcd4df8c83b11cc4fcdb7048ffa/"
_EXPERIMENT_1 = "property_generation_experiments/data/experiment_1/"

# Files of the Grounding Gap's release (Apache-2.0; its human data are CC BY 4.0): name, path there, SHA-256.
FILES = {
    "troche": (
        "rating_experiment/data/human_ground_truth_ratings.csv",
        "85b9c87ad1c0e63ddd9f10382f5d54af8f04c1a57f7dfe2db21f0458b39c9832",
    ),
    "harpaintner": (
        _EXPERIMENT_1 + "human_norms.csv",
        "9b634b1fa468ce41e7c227f743715aa167c38a43d2f6dce7ec3dc5627977af45",
    ),
    "property-labels": (
        _EXPERIMENT_1 + "coding_human_ground_truth.csv",
        "f2a472c9d349625671b6d1a0259cc8a9dc47f2cb092334cdedc1573dce2d04b7",
    ),
    "paper-generation-prompt": (
        _EXPERIMENT_1 + "generation_prompt.txt",
        "d633feb95d6a6d8b5467ffb5ff60a27992047ae2d1b01b13988a87f0f917e8e4",
    ),
    "paper-prompt-1": (
        "mechanistic_analysis/data/prompts/prompt1.md",
        "d633feb95d6a6d8b5467ffb5ff60a27992047ae2d1b01b13988a87f0f917e8e4",
    ),
    "paper-prompt-2": (
        "mechanistic_analysis/data/prompts/prompt2.md",
        "85dceec217975a21ee26b4719d4e90ef004d0817362c115278dcf23524a43788",
    ),
    "paper-prompt-3": (
        "mechanistic_analysis/data/prompts/prompt3.md",
        "ee6a3abb9a25d5d44d5022bc951f64e541ce30b06b098076b3b17ce72aea97df",
    ),
}


def data_file(name: str) -> Path:
    in_release, sha256 = FILES[name]
    path = Path(os.environ.get("GROUNDLAB_DATA") or cache_folder() / "data", "grounding-gap", in_release)
    url = _RELEASE_URL + in_release
    if not path.exists():
        import pooch

        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(url, f"sha256:{sha256}", fname=path.name, path=path.parent)
        except (OSError, ValueError):
            raise GroundlabError(f"Could not download {name!r}. Save {url} as {path}.") from None
    if file_sha256(path) != sha256:
        raise GroundlabError(f"{path} is not the published {name!r} file. Replace it with {url}.")
    return path
