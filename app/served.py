"""The kinds that the API serves from memory, and how each is loaded."""

import numpy as np

from app.cache import Kind
from engine.decisions.policy import Policy
from engine.model.model import Model
from store.contents import model_of, policy_of
from store.store import Store
from store.versions import MODEL, MODEL_FILE, POLICY, Version


def warmed(model: Model) -> Model:
    """The model after one answer, so that no caller's request pays for its first."""
    model.predict(np.full((1, len(model.schema.names)), np.nan))
    return model


def _load(store: Store, version: Version) -> tuple[Model, int]:
    with store.files.fetch(version.folder, MODEL_FILE) as path:
        return warmed(model_of(version, lambda *_: path)), path.stat().st_size


MODELS = Kind(MODEL, _load)
POLICIES: Kind[Policy] = Kind(POLICY, lambda _, version: (policy_of(version), 0))
