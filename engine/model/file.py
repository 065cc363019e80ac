"""A model as one safetensors file: typed arrays and a JSON manifest. Nothing in it is executed."""

import dataclasses
import json
import zlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

import engine.model.cells
import engine.model.forest  # these define parts that a file can name
import engine.model.orthogonal.predict  # noqa: F401
from engine.core.arrays import Array
from engine.core.errors import InputError, LimitError
from engine.model.curve import Curve
from engine.model.effects import Allowance
from engine.model.inputs import Binning
from engine.model.joint import Joint
from engine.model.marginals import Marginals
from engine.model.model import Model
from engine.model.parts import PARTS, require
from engine.model.predictors import constant
from engine.spec.spec import Link, ModelSpec
from engine.table.schema import FeatureSchema

# Each format adds to the one before: 2 the part `Picked`, and 3 the fields that have defaults.
FORMAT_VERSION = 3
# A safetensors header may take 100 MB, and quoting the manifest in it adds up to a quarter.
_LONGEST_MANIFEST = 75_000_000
_PART_FIELDS = (
    "binning",
    "predictor",
    "shift",
    "allowance",
    "doubt",
    "doses",
    "usual",
    "baseline",
    "curve",
    "held",
    "marginals",
)
_SHARED = {"features", "binning", "doses", "usual", "marginals"}
_DTYPES = {"F64": "<f8", "F32": "<f4", "I64": "<i8", "U32": "<u4", "U8": "u1", "BOOL": "?"}


class _Effect(BaseModel):
    treatment: str
    quantile: float | None = None


class _Warning(BaseModel):
    model_config = ConfigDict(extra="allow")
    code: str
    message: str


class _Manifest(BaseModel):
    """`Model`'s fields, with its parts described in terms of the file's arrays."""

    model_config = ConfigDict(extra="forbid")
    spec: ModelSpec
    features: FeatureSchema
    arms: tuple[str, ...]
    effects: list[_Effect]
    binning: dict[str, Any]
    predictor: dict[str, Any]
    interval_method: str | None
    allowance: dict[str, Any] | None
    degrees_of_freedom: float | None = Field(gt=0)
    bounds: tuple[float, float] | None
    max_rows: int | None = Field(gt=0)
    average_effects: list[dict[str, Any]]
    diagnostics: dict[str, Any]
    details: dict[str, Any]
    warnings: list[_Warning]
    inflation: float = Field(1.0, gt=0, allow_inf_nan=False)
    scale: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    shift: dict[str, Any] | None = None
    doubt: dict[str, Any] | None = None
    doses: dict[str, Any] | None = None
    replay: int | None = None
    shared_variance: float = Field(0.0, ge=0, allow_inf_nan=False)
    usual: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    curve: dict[str, Any] | None = None
    baseline_link: Link | None = None
    outcome_range: tuple[FiniteFloat, FiniteFloat | None] | None = None
    held: dict[str, Any] | None = None
    marginals: dict[str, Any] | None = None


class _JointManifest(BaseModel):
    """Only the first member has what all of them share."""

    model_config = ConfigDict(extra="forbid")
    spec: ModelSpec
    members: list[dict[str, Any]] = Field(min_length=1)


def save(model: Model, path: Path | str) -> None:
    Path(path).write_bytes(serialized(model))


def serialized(model: Model) -> bytes:
    arrays: dict[str, Array] = {}
    first = _manifest(model.members[0], arrays)
    found: BaseModel = first
    if isinstance(model, Joint):
        others = (_manifest(each, arrays, first) for each in model.members[1:])
        members = [first.model_dump(), *(each.model_dump(exclude=_SHARED) for each in others)]
        found = _JointManifest(spec=_plain(model.spec), members=members)
    manifest = found.model_dump_json()
    if len(manifest.encode()) > _LONGEST_MANIFEST:
        message = "The features have too many labels for one model. Leave out those that are ids."
        raise LimitError("too_many_labels", message)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "manifest": manifest,
        "checksum": _checksum(manifest, arrays),
    }
    return safetensors.numpy.save(arrays, metadata)


def _plain(spec: ModelSpec) -> Any:
    return spec.model_dump(include=set(ModelSpec.model_fields))


def _manifest(model: Model, arrays: dict[str, Array], first: _Manifest | None = None) -> _Manifest:
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    fields["features"], fields["spec"] = fields.pop("schema"), _plain(model.spec)
    own = [name for name in _PART_FIELDS if not (first and name in _SHARED)]
    fields |= {name: _describe(fields[name], arrays) for name in own}
    return _Manifest(**fields | {name: getattr(first, name) for name in _SHARED if first})


def load(path: Path | str) -> Model:
    """The model holds nothing of the file, so whatever becomes of that cannot harm it."""
    try:
        metadata, arrays = _read(path)
        if not 1 <= int(metadata["format_version"]) <= FORMAT_VERSION:
            raise InputError(
                "model_format",
                f"The model file has format {metadata['format_version']}, and this release reads "
                f"formats 1 to {FORMAT_VERSION}. Upgrade cate-service.",
            )
        require(metadata["checksum"] == _checksum(metadata["manifest"], arrays), "a bad checksum")
        if "members" not in (manifest := json.loads(metadata["manifest"])):
            return _model(_Manifest.model_validate(manifest), arrays)
        return _joint(_JointManifest.model_validate(manifest), arrays)
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        message = f"This is not a sound model file ({str(error)[:200]}). Export the model again."
        raise InputError("bad_model_file", message) from error


def _read(path: Path | str) -> tuple[dict[str, str], dict[str, Array]]:
    # The library checks the header and the offsets, but holds the GIL while it copies arrays.
    with safetensors.safe_open(path, "numpy") as file:
        metadata, memory = file.metadata(), np.fromfile(path, np.uint8)
    start = 8 + int.from_bytes(memory[:8].data, "little")
    header = json.loads(memory[8:start].tobytes())
    del header["__metadata__"]
    data = memory[start:]
    arrays = {
        name: data[slice(*entry["data_offsets"])]
        .view(_DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }
    require(all(array.flags.aligned for array in arrays.values()), "a misaligned array")
    return metadata, arrays


def _joint(manifest: _JointManifest, arrays: dict[str, Array]) -> Joint:
    first = _Manifest.model_validate(manifest.members[0])
    shared = {name: getattr(first, name) for name in _SHARED}
    members = [_model(_Manifest.model_validate(own | shared), arrays) for own in manifest.members]
    require([m.spec.outcome for m in members] == manifest.spec.outcome, "the outcomes do not match")
    alike = {(str(m.effects), m.arms, not m.interval_method) for m in members}
    require(len(alike) == 1, "the members differ")
    return Joint.of(manifest.spec, members)


def _model(manifest: _Manifest, arrays: dict[str, Array]) -> Model:
    fields = dict(manifest)
    fields["schema"] = fields.pop("features")
    fields |= {name: _build(fields[name], arrays) for name in _PART_FIELDS}
    fields["effects"] = [effect.model_dump(exclude_none=True) for effect in manifest.effects]
    fields["warnings"] = [warning.model_dump() for warning in manifest.warnings]
    if manifest.doses is None and not manifest.arms:
        # Before format 3, all rows had one range of doses.
        seen = manifest.diagnostics["treatment_range"]
        ends = [float(each[end]) for end in ("minimum", "maximum") for each in seen]
        fields["doses"] = constant(np.array(ends), len(manifest.features.names))
    if manifest.marginals is None:
        # Nor was more known of the features than their medians and commonest labels.
        typical = [[feature.median or 0.0 for feature in manifest.features.features]]
        fields["marginals"] = Marginals(np.array(typical))
    model = Model(**fields)
    require(isinstance(model.binning, Binning), "the binning is missing")
    widths = model.binning.check()
    require(widths.values == len(model.schema.names), "the features do not match")
    require(isinstance(model.marginals, Marginals), "the marginals are of the wrong kind")
    for each in (model.predictor, model.marginals, model.held):
        if each is not None:
            each.check(widths)
    require(model.held is None or model.held.outputs == 1, "the baseline does not match")
    require(model.predictor.effects == len(model.effects), "the effects do not match")
    require(len(model.scale or model.effects) == len(model.effects), "the scale does not match")
    for allowance, count in ((model.allowance, len(model.effects)), (model.baseline, 1)):
        if allowance is not None:
            require(isinstance(allowance, Allowance), "the allowance is of the wrong kind")
            require(len(allowance.parts) == count, "the allowances do not match")
            allowance.check(widths)
    if model.curve is not None:
        require(isinstance(model.curve, Curve) and model.usual, "the curve is of the wrong kind")
        model.curve.check(widths)
    for predictor, count in (
        (model.shift, 1),
        (model.doubt, 1),
        (model.doses, 2),
        (model.usual, 1),
    ):
        if predictor is not None:
            predictor.check(widths)
            require(predictor.outputs == count * len(model.effects), "a part does not match")
    return model


def _checksum(manifest: str, arrays: dict[str, Array]) -> str:
    value = zlib.crc32(manifest.encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), value)
        value = zlib.crc32(array.reshape(-1).view(np.uint8).data, value)
    return f"{value:08x}"


def _describe(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, tuple):
        return [_describe(item, arrays) for item in value]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        fields = {name: _describe(getattr(value, name), arrays) for name in names}
        return {"part": type(value).__name__, **fields}
    return value.item() if isinstance(value, np.generic) else value


def _build(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(_build(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "part" not in value:
        return arrays[value["array"]]
    fields = {name: _build(item, arrays) for name, item in value.items() if name != "part"}
    return PARTS[value["part"]](**fields)
