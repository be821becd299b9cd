"""Train the local coder's heads on the Grounding Gap's 2,077 released labels, and measure them on held-out words.

    python experiments/coder/train_coder.py

There is one head for each fold of cue words, trained on the other folds. Its penalty is chosen inside those folds.
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, recall_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from groundlab.config import CoderConfig
from groundlab.norms.downloads import data_file
from groundlab.store.cache import save_arrays
from groundlab.tasks.coder import CATEGORIES, HEADS_FILE, N_FOLDS, PROBE_TEXT, LocalCoder, fold_of
from groundlab.tasks.embedding import SentenceEncoder

labels = pd.read_csv(data_file("property-labels"), keep_default_na=False)
categories = labels["label"].replace({"association": "verbal", "emotion": "internal"})
targets, folds = categories.map(CATEGORIES.index).to_numpy(), labels["word"].map(fold_of).to_numpy()
encoder = SentenceEncoder(CoderConfig().encoder)
embeddings = encoder.embed(labels["property"].tolist())

heads = []
for fold in range(N_FOLDS):
    train = folds != fold
    search = GridSearchCV(
        LogisticRegression(max_iter=1000), {"C": [1, 3, 10, 30]}, cv=GroupKFold(5), scoring="neg_log_loss"
    )
    heads.append(search.fit(embeddings[train], targets[train], groups=labels["word"][train]).best_estimator_)
arrays = {
    "weights": np.stack([head.coef_.T for head in heads]),
    "biases": np.stack([head.intercept_ for head in heads]),
    "probe": encoder.embed([PROBE_TEXT])[0],  # lets the coder refuse any other encoder
}
save_arrays(HEADS_FILE, {name: array.astype(np.float32) for name, array in arrays.items()})

codes = LocalCoder().code(list(zip(labels["word"], labels["property"], strict=True)))
print(f"agreement {np.mean(categories == codes):.3f}, kappa {cohen_kappa_score(categories, codes):.3f}")
for category, recall in zip(CATEGORIES, recall_score(categories, codes, labels=CATEGORIES, average=None), strict=True):
    print(f"recall of {category}: {recall:.3f}")
