"""The actor of a Stable-Baselines3 zip, as `predict(deterministic=True)` computes it. Nothing is unpickled.

A zip holds weights but not the code that uses them. So only the stock policy classes are read, and every one of
their settings and of the actor's tensors is either honoured or refused.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twin.models import network as n
from twin.models.errors import InputError
from twin.networks import inert_pickle, vec_normalize
from twin.networks.inert_pickle import PickledCall, Reals
from twin.networks.sb3_archive import Attributes, TorchFile, attributes, opened, parsed

_ADVICE = "Export the policy to ONNX instead."


@dataclass(frozen=True)
class _Family:
    chain: tuple[str, ...]
    """The modules that an observation passes, in order."""
    activation: n.Activation
    squashes: bool
    """By default."""


_ON_POLICY = _Family(("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"), "tanh", False)
_SOFT = _Family(("actor.latent_pi", "actor.mu"), "relu", True)
_FAMILIES = {
    "stable_baselines3.common.policies.ActorCriticPolicy": _ON_POLICY,
    "stable_baselines3.sac.policies.SACPolicy": _SOFT,
    "sb3_contrib.tqc.policies.TQCPolicy": _SOFT,
    "stable_baselines3.td3.policies.TD3Policy": _Family(("actor.mu",), "relu", True),
    "sb3_contrib.ars.policies.ARSPolicy": _Family(("action_net",), "relu", True),
    "sb3_contrib.ars.policies.ARSLinearPolicy": _Family(("action_net",), "relu", False),
}
_NOT_ACTING = re.compile(r"critic|actor_target|value_net|vf_features|log_std|sde_features")
"""Tensors that serve only the training and the exploration."""
_HONOURED = {"activation_fn", "squash_output", "clip_mean", "use_sde", "features_extractor_class"}
_WITHOUT_EFFECT = {
    # The tensors show these,
    "net_arch", "with_bias", "share_features_extractor", "features_extractor_kwargs", "normalize_images",
    # and these concern only the training.
    "ortho_init", "log_std_init", "full_std", "use_expln", "sde_net_arch", "optimizer_class", "optimizer_kwargs",
    "n_critics", "n_quantiles", "device",
}  # fmt: skip
_ACTIVATIONS: dict[str, n.AnyActivation] = {
    "ReLU": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Identity": "linear", "LeakyReLU": n.LeakyRelu(),
    "ELU": n.Curve("elu"), "SELU": n.SELU, "SiLU": n.Curve("silu"), "GELU": n.Curve("gelu"), "Mish": n.Curve("mish"),
    "Softplus": n.Curve("softplus"), "Softsign": n.Curve("softsign"),
    "CubicTanh": "cubic_tanh", "CubicSigmoid": "cubic_sigmoid",
}  # fmt: skip
_FIRST_ARGUMENTS = {"LeakyReLU": "negative_slope", "ELU": "alpha", "GELU": "approximate", "Softplus": "beta"}


def read_zip(path: Path, statistics: str | Path | None) -> n.Network:
    with opened(path) as archive:
        agent = attributes(archive)
        observations, actions = _box(agent, "observation_space"), _box(agent, "action_space")
        family, options = _family(agent), _options(agent)
        if (
            options.get("normalize_images", True)
            and observations[0].ndim == 3
            and observations[0].dtype == np.uint8
        ):
            raise InputError(f"Its observations are images, which it rescales and transposes. {_ADVICE}")
        saved = TorchFile(archive, "policy.pth")
        weights = {
            name: saved.tensor(name, call)
            for name, call in saved.entries.items()
            if not _NOT_ACTING.search(name)
        }
        network = _actor(
            family, options | {"use_sde": agent.get("use_sde") or options.get("use_sde")}, weights, actions
        )
        if network.widths[0] != observations[0].size:
            raise ValueError("its first layer does not fit its observations")
    if statistics == vec_normalize.NONE:
        return network
    if statistics:
        return vec_normalize.normalized(network, vec_normalize.read_statistics(Path(statistics)))
    return vec_normalize.with_its_statistics(network, path, agent, observations)


def _box(agent: Attributes, key: str) -> tuple[Reals, Reals]:
    if (kind := agent[key][":type:"].rstrip("'>").rpartition(".")[2]) != "Box":
        raise InputError(
            f"Its {key} is a {kind}, where a Box is needed. Train with one array of continuous values."
        )
    box = parsed(agent[key]).state
    return inert_pickle.array(box["low"]), inert_pickle.array(box["high"])


def _family(agent: Attributes) -> _Family:
    entry = agent["policy_class"]
    try:
        name = parsed(entry).name
    except ValueError:
        name = ""
    if name not in _FAMILIES:
        which = (
            name if name and "cloudpickle" not in name else f"one of its own, from {entry.get('__module__')}"
        )
        raise InputError(
            f"Its policy class is {which}. A zip holds no account of what such a class computes, so only the "
            f"MlpPolicy of PPO, A2C, TRPO, SAC, TQC, TD3, DDPG and ARS can be read. {_ADVICE}"
        )
    return _FAMILIES[name]


def _options(agent: Attributes) -> dict[str, object]:
    options = agent.get("policy_kwargs") or {}
    if ":serialized:" in options:
        try:
            options = parsed(options)
        except ValueError:
            raise InputError(f"Its policy_kwargs hold code of their own. {_ADVICE}") from None
    if unknown := sorted(set(options) - _HONOURED - _WITHOUT_EFFECT):
        raise InputError(f"Its policy_kwargs have '{unknown[0]}', whose effect is not known. {_ADVICE}")
    extractor = options.get("features_extractor_class")
    if extractor and extractor.name != "stable_baselines3.common.torch_layers.FlattenExtractor":
        raise InputError(
            f"The policy has a feature extractor of its own, whose code cannot be read. {_ADVICE}"
        )
    return dict(options)


def _actor(
    family: _Family, options: dict[str, object], weights: dict[str, n.Floats], actions: tuple[Reals, Reals]
) -> n.Network:
    names = [
        name.removesuffix(".weight")
        for module in family.chain
        for name in weights
        if re.fullmatch(rf"{module}(\.\d+)?\.weight", name) and weights[name].ndim == 2
    ]
    if extra := sorted(set(weights) - {f"{name}.{part}" for name in names for part in ("weight", "bias")}):
        raise InputError(
            f"The policy has the tensor '{extra[0]}', which is no part of a dense layer. {_ADVICE}"
        )
    hidden = _activation(options["activation_fn"]) if "activation_fn" in options else family.activation
    dense = [
        n.Dense(
            matrix := weights[f"{name}.weight"],
            weights.get(f"{name}.bias", np.zeros(len(matrix), np.float32)),
            "linear" if name == names[-1] else hidden,
            name=name,
        )
        for name in names
    ]
    low, high = (limit.ravel().astype(np.float32) for limit in actions)
    _check_chain(dense, low, high)
    rescales = bool(options.get("squash_output", family.squashes))
    # An on-policy agent's tanh is part of gSDE's distribution, while `predict` rescales in any case.
    squashes = rescales and (family is not _ON_POLICY or bool(options["use_sde"]))
    layers: list[n.Layer] = [*dense[:-1], replace(dense[-1], activation="tanh" if squashes else "linear")]
    if rescales and ((low != -1) | (high != 1)).any():
        layers.append(n.Scale((high - low) / 2, (high + low) / 2, name="unscale action"))
    if family is _SOFT and options["use_sde"] and (clip := float(str(options.get("clip_mean", 2.0)))) > 0:
        # gSDE clips before its tanh, which is the same as narrower limits after it.
        reach = np.float32(np.tanh(clip)) * (high - low) / 2
        low, high = np.array([(high + low) / 2 - reach, (high + low) / 2 + reach], np.float32)
    return n.Network(tuple(layers), action_limits=None if rescales and not squashes else (low, high))


def _check_chain(layers: list[n.Dense], low: n.Floats, high: n.Floats) -> None:
    taken = [*(layer.weights.shape[1:] for layer in layers[1:]), low.shape]
    for layer, following in zip(layers, taken, strict=True):
        if not layer.weights.size or not layer.weights.shape[:1] == layer.bias.shape == following:
            raise ValueError(f"the layer '{layer.name}' does not fit the next")
    if low.shape != high.shape or not (low <= high).all():
        raise ValueError("its action limits are out of order")


def _activation(maker: object) -> n.AnyActivation:
    """Of a module's class, or of a `functools.partial` of one."""
    positional, keywords = (), {}
    if isinstance(maker, PickledCall) and maker.name == "functools.partial":
        maker, positional, given = maker.state[:3]
        keywords = dict(given or {})
    path = maker.name if isinstance(maker, PickledCall) else ""
    module, _, name = path.rpartition(".")
    if not module.startswith(("torch.nn.", "twin.")):
        raise InputError(
            f"Its activation is a function or class of its own, whose code cannot be read. {_ADVICE}"
        )
    if name not in _ACTIVATIONS:
        raise InputError(
            f"Its activation is {name}. Train with one of {', '.join(_ACTIVATIONS)}, or export to ONNX."
        )
    order = [*_FIRST_ARGUMENTS.get(name, "").split(), "threshold" if name == "Softplus" else "inplace"]
    keywords |= dict(zip(order, positional, strict=False))
    keywords.pop("inplace", None)
    match name, list(keywords.items()):
        case (_, []) | ("GELU", [("approximate", "none")]) | ("Softplus", [("beta", 1)]):
            return _ACTIVATIONS[name]
        case "LeakyReLU", [("negative_slope", float() | int() as slope)] if 0 <= slope < 1:
            return n.LeakyRelu(slope)
        case "ELU", [("alpha", float() | int() as alpha)]:
            return n.Curve("elu", alpha)
        case "GELU", [("approximate", "tanh")]:
            return n.Curve("gelu_tanh")
    raise InputError(f"Its activation is {name} with {keywords}, which is not supported. {_ADVICE}")
