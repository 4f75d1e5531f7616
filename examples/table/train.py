"""Fits a pipeline on made-up support tickets, and writes tickets.onnx. It needs scikit-learn and skl2onnx."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

WORDS = {
    "accounts": "password reset log in locked email username profile verify",
    "billing": "refund charged twice invoice card payment receipt price",
    "bugs": "crashes error app freezes slow blank screen broken",
}
FILLERS = "the a my please help with after was"

random = np.random.default_rng(0)
teams = random.choice(list(WORDS), 300)
table = np.array(
    [
        [
            " ".join(random.choice(f"{WORDS[team]} {FILLERS}".split(), 5)),
            str(random.choice(["pro", "équipe"] if team == "billing" else ["free", "pro", "équipe"])),
            float(random.integers(36)),
        ]
        for team in teams
    ],
    object,
)

words = TfidfVectorizer(token_pattern=r"[a-z0-9]+")
features = make_column_transformer((words, 0), (OneHotEncoder(handle_unknown="ignore"), [1]), (StandardScaler(), [2]))
pipeline = make_pipeline(features, LogisticRegression()).fit(table, teams)

text, number = StringTensorType([None, 1]), FloatTensorType([None, 1])
columns = [("subject", text), ("plan", text), ("months", number)]
options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
model = to_onnx(pipeline, name="tickets", initial_types=columns, options=options, target_opset=21)
Path(__file__).with_name("tickets.onnx").write_bytes(model.SerializeToString())
