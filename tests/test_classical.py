"""`ai.onnx.ml`, on what skl2onnx writes."""

import warnings

import numpy as np
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, pipeline, preprocessing, svm, tree
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer

from tests.support.batch import agreement_test, variants_of
from tests.support.classical import ml
from tests.support.models import Case, normal

FEATURES, SPECIES = load_iris(return_X_y=True)
FEATURES = FEATURES.astype(np.float32)
TARGETS = {"binary": (SPECIES == 1) * 5 + 2, "multiclass": SPECIES, "regression": FEATURES[:, 0] * SPECIES}
SMALL = {"n_estimators": 5, "random_state": 0}
CLASSIFIERS = [
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(**SMALL),
    ensemble.GradientBoostingClassifier(**SMALL),
    pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(kernel="poly", probability=True, random_state=0),
]
REGRESSORS = [
    ensemble.ExtraTreesRegressor(**SMALL),
    ensemble.GradientBoostingRegressor(**SMALL),
    pipeline.make_pipeline(SimpleImputer(), preprocessing.Normalizer(), linear_model.Ridge()),
    pipeline.make_pipeline(preprocessing.Binarizer(threshold=3), linear_model.LinearRegression()),
    svm.SVR(kernel="sigmoid", gamma=0.01),
]


def trained(estimator, task):
    with warnings.catch_warnings(action="ignore"):
        model = to_onnx(estimator.fit(FEATURES, TARGETS[task]), FEATURES[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    return Case(f"{str(estimator)[:24]}-{task}", model, {"X": FEATURES[::5] + normal(30, 4) / 4})


ROWS = [
    ml("OneHotEncoder", np.int64([[3], [5], [9]]), cats_int64s=[5, 3]),
    ml("LabelEncoder", np.int64([3, 5, 9]), keys_int64s=[5, 3], values_floats=[0.5, 1.5], default_float=-1.0),
    ml("Imputer", np.float32([[np.nan, 1], [2, np.nan]]), imputed_value_floats=[7.0, 8.0], replaced_value_float=np.nan),
    ml("Normalizer", normal(3, 4), norm="MAX"),
    ml("FeatureVectorizer", normal(3, 4), normal(3, 1), inputdimensions=[3, 2]),
    ml("LinearRegressor", normal(3, 2) / 9, coefficients=[0.5, 0.25], intercepts=[0.5], post_transform="PROBIT"),
]
test_equals_onnxruntime = agreement_test(
    [trained(estimator, task) for estimator in CLASSIFIERS for task in ("binary", "multiclass")]
    + [trained(estimator, "regression") for estimator in REGRESSORS]
    + variants_of(ROWS)
)
