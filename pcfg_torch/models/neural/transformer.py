"""A Hugging Face model as a function from words to vectors. No code from a hub or a folder is ever run."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from textwrap import shorten
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from pcfg_torch.base_model import Batch
from pcfg_torch.corpus import batch_by_length
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.errors import InputError

_LONGEST_WINDOW = 512
_PIECES_A_BATCH = 4096
_MOST_PIECES = 32  # of one word; a longer one, such as a URL, keeps its ends
_DEPTHS = (1 / 4, 1 / 2, 2 / 3)  # A frozen encoder has its syntax in the middle layers.
# Treebanks spell these as no text does, and running text should read like them.
_SPELLINGS = {
    **dict.fromkeys(["``", "''", "“", "”"], '"'),
    **dict.fromkeys("`‘’", "'"),
    "\\/": "/",
    "\\*": "*",
}
# A config may name a hub's kernel as its attention, which would be remote code.
_NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "eager"}


def locate(name: str) -> dict[str, str]:
    """The source and revision of a folder, whose revision is a digest, or of a hub's model."""
    if (folder := Path(name).expanduser()).is_dir():
        return {"source": str(folder.resolve()), "revision": _digest(folder)}
    with _loading(name):
        from huggingface_hub import hf_hub_download

        return {"source": name, "revision": Path(hf_hub_download(name, "config.json")).parent.name}


def _digest(folder: Path) -> str:
    files = sorted(each for each in folder.iterdir() if each.suffix in (".safetensors", ".bin"))
    digest = hashlib.sha256()
    for each in files:
        with each.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """The library, kept quiet, with its many errors turned into one."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            f"the encoder {name} needs the extra transformers: pip install 'pcfg_torch[transformers]'"
        ) from None
    logs = [logging.getLogger(each) for each in ("transformers", "huggingface_hub")]
    levels, had_bars = [each.level for each in logs], transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    for each in logs:
        each.setLevel(logging.ERROR)
    try:
        yield transformers
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The hub's client, the tokenizers and safetensors share no base class.
        cause = shorten(str(error).strip().partition("\n")[0], 160) or type(error).__name__
        raise InputError(
            f"cannot load the encoder {name} ({cause}). Check model.encoder, which is a folder or a Hugging Face "
            "name such as google-bert/bert-base-cased; a name needs the network once, and a model that brings "
            "code of its own is never run"
        ) from None
    finally:
        for each, level in zip(logs, levels, strict=True):
            each.setLevel(level)
        if had_bars:
            transformers.logging.enable_progress_bar()


class Transformer(nn.Module):
    """Use `load` or `blank`.

    Args:
        tokenizer: one of the library `tokenizers`.
        layers: those that make a vector, where 0 is the embeddings. The network has none above them.
        window: the most pieces that it reads at once, its own marks included.
        unknown: the piece of a word that has none.
    """

    def __init__(
        self, network: Any, tokenizer: Any, layers: Sequence[int], window: int, unknown: int
    ) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer
        self.layers, self.window, self.unknown = list(layers), window, unknown
        self.size = network.config.hidden_size * len(layers)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # The word [SEP] is text like any other.
        probe = tokenizer.encode("a")
        inner = [place for place, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self._before, self._after = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]

    @classmethod
    def load(cls, source: str, revision: str, layers: Sequence[int] | None, name: str, tuned: bool) -> Self:
        """`name` is the encoder as the config gave it, where a folder that has moved with the run is found."""
        pinned: dict[str, Any] = {"revision": revision}
        if revision.startswith("sha256:"):
            folders = (each for each in (Path(source), Path(name).expanduser()) if each.is_dir())
            if (folder := next((each for each in folders if _digest(each) == revision), None)) is None:
                raise InputError(
                    f"the encoder's folder is gone, or its weights have changed since training; put it back at {name}"
                )
            source, pinned = str(folder), {}
        with _loading(name) as transformers, torch.random.fork_rng(devices=[]):
            config = transformers.AutoConfig.from_pretrained(source, **_NO_REMOTE_CODE, **pinned)
            if config.is_encoder_decoder:
                raise InputError(
                    f"{name} is an encoder with a decoder; choose an encoder alone, such as BERT"
                )
            depth = config.num_hidden_layers
            layers = layers or ([depth] if tuned else sorted({max(1, round(depth * x)) for x in _DEPTHS}))
            if max(layers) > depth:
                raise InputError(f"model.encoder_layers has {max(layers)}, but {name} has {depth} layers")
            config.num_hidden_layers = max(1, *layers)
            if getattr(config, "layer_types", None):
                config.layer_types = config.layer_types[: config.num_hidden_layers]
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False, **pinned)
            network, report = transformers.AutoModel.from_pretrained(
                source,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
                use_kernels=False,  # or on a GPU it would fetch some layers' code from the hub
                **_NO_REMOTE_CODE,
                **pinned,
            )
            if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
                raise InputError(f"the encoder {name} lacks the weights {missing[0]}")
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise InputError(f"the encoder {name} has no tokenizer; save one into its folder")
            # RoBERTa's first two positions are padding.
            positions = getattr(config, "max_position_embeddings", _LONGEST_WINDOW) - 2
            window = min(_LONGEST_WINDOW, positions, tokenizer.model_max_length)
            return cls(network, tokenizer.backend_tokenizer, layers, window, tokenizer.unk_token_id or 0)

    def describe(self) -> dict[str, Any]:
        """All but the weights, so that a fine-tuned model opens with no network."""
        config = json.loads(self.network.config.to_json_string(use_diff=False))
        sizes = {"layers": self.layers, "window": self.window, "unknown": self.unknown}
        return {"config": config, "tokenizer": self.tokenizer.to_str(), **sizes}

    @classmethod
    def blank(cls, stored: Mapping[str, Any]) -> Self:
        """Of the shape that `describe` gave."""
        with _loading(stored["source"]) as transformers:
            from tokenizers import Tokenizer

            config = transformers.AutoConfig.for_model(**stored["config"])
            network = transformers.AutoModel.from_config(config, dtype=torch.float32, **_NO_REMOTE_CODE)
            sizes = (stored[key] for key in ("layers", "window", "unknown"))
            return cls(network, Tokenizer.from_str(stored["tokenizer"]), *sizes)

    def pieces(self, words: Sequence[str]) -> list[list[int]]:
        """Each word's, as if it followed a space. Every word has some."""
        texts = []
        for word in map(plain_brackets, words):
            for spelling, plain in _SPELLINGS.items():
                word = word.replace(spelling, plain)
            texts.append(f" {word}")
        encoded = (self.tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
        marks = {*self._before, *self._after}  # SentencePiece lists these among its pieces.
        found = ([self.unknown if piece in marks else piece for piece in ids] for ids in encoded)
        half = _MOST_PIECES // 2
        return [
            (ids[:half] + ids[-half:] if len(ids) > _MOST_PIECES else ids) or [self.unknown] for ids in found
        ]

    def forward(self, texts: Sequence[Sequence[str]]) -> list[Float[Tensor, "n size"]]:
        by_word = [self.pieces(words) for words in texts]
        width = self.window - len(self._before) - len(self._after)
        rows = [list(chain.from_iterable(each)) for each in by_word]
        plans = [_windows(len(row), width) for row in rows]
        windows = [
            row[start : start + width] for row, plan in zip(rows, plans, strict=True) for start, _ in plan
        ]
        read, vectors = iter(self._read(windows)), []
        for words, plan in zip(by_word, plans, strict=True):
            pieces = torch.cat([next(read)[own] for _, own in plan])
            owners = torch.tensor([n for n, each in enumerate(words) for _ in each], device=pieces.device)
            sums = pieces.new_zeros(len(words), *pieces.shape[1:]).index_add(0, owners, pieces)
            vectors.append(layer_norm(sums, sums.shape[-1:]).flatten(1))  # which makes a sum a mean
        return vectors

    def _read(self, windows: Sequence[list[int]]) -> list[Float[Tensor, "pieces layers hidden"]]:
        device, found = next(self.parameters()).device, dict[int, Tensor]()
        rows = [[*self._before, *each, *self._after] for each in windows]
        for group in batch_by_length(list(map(len, rows)), _PIECES_A_BATCH, cells=lambda length: length):
            for part in _of_like_length(group, rows):
                batch = Batch.pad([rows[index] for index in part], device=device)
                real = torch.arange(batch.tokens.shape[1], device=device) < batch.lengths[:, None]
                output = self.network(batch.tokens, attention_mask=real.long(), output_hidden_states=True)
                states = torch.stack([output.hidden_states[layer] for layer in self.layers], 2)
                found |= dict(zip(part, states[:, len(self._before) :], strict=True))
        return [found[index] for index in range(len(rows))]


def _of_like_length(group: Sequence[int], rows: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """A sorted group, cut so that little of each part is padding."""
    part: list[int] = []
    for index in group:
        if sum(len(rows[index]) - len(rows[each]) for each in part) > 48:
            yield part
            part = []
        part.append(index)
    yield part


def _windows(length: int, width: int) -> list[tuple[int, slice]]:
    """The start of each window, and its pieces that are nearer to its middle than to any other's."""
    last = max(0, length - width)
    starts = [*range(0, last, max(1, width // 2)), last]
    seams = [(a + b + width) // 2 for a, b in pairwise(starts)]
    return [
        (start, slice(first - start, end - start))
        for start, first, end in zip(starts, [0, *seams], [*seams, length], strict=True)
    ]
