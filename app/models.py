"""Models as the API serves and shows them."""

from typing import Any

import numpy as np
from pydantic import Field

from app.cache import Kind
from app.schemas import Notice, Open, VersionView
from engine.model.file import load
from engine.model.model import Model
from store.store import Store
from store.versions import MODEL, MODEL_FILE, Version


def warmed(model: Model) -> Model:
    """The model after one answer, so that no caller's request pays for its first."""
    model.predict(np.full((1, len(model.schema.names)), np.nan))
    return model


def _load(store: Store, version: Version) -> Model:
    with store.files.fetch(version.folder, MODEL_FILE) as path:
        return warmed(load(path))


MODELS = Kind(MODEL, _load, MODEL_FILE)


class AverageEffect(Open):
    treatment: str
    estimand: str
    estimate: float | None
    std_error: float | None
    lower: float | None
    upper: float | None
    reliable: bool = Field(description="False when the data cannot support this estimand.")


class ModelView(VersionView):
    model: str = Field(description="`name@version`.")
    spec: dict[str, Any] = Field(description="The spec, with every default filled in.")
    average_effects: list[AverageEffect] = Field(description="The headline estimand first.")
    diagnostics: dict[str, Any]
    warnings: list[Notice]
