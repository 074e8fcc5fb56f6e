"""Reading the corpora that a config names, and holding dev and test out of one."""

import gc
import logging
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from pcfg_torch.base_model import model_input
from pcfg_torch.corpus import ReadCounts, Sentence, clean, read
from pcfg_torch.corpus.formats.partial import as_partial
from pcfg_torch.corpus.packing import pack
from pcfg_torch.corpus.sources import MissingCorpusError
from pcfg_torch.downloads import download_command
from pcfg_torch.errors import InputError
from pcfg_torch.inference import SentenceLike, as_sentence
from pcfg_torch.training.config.schema import SPLITS, DataConfig, HeldOut, expand
from pcfg_torch.training.reporting import Reporter

_log = logging.getLogger(__name__)

Splits = Mapping[str, Sequence[Sentence]]


def read_splits(
    data: DataConfig,
    given: Mapping[str, Iterable[SentenceLike]],
    reporter: Reporter,
    annotated: bool = False,
    seed: int = 0,
) -> tuple[Splits, dict[str, Any]]:
    """The cleaned sentences of each split, and their counts. `given` takes the place of the config's files.

    `annotated` says that the model needs annotation, which settles files that could also be text.
    """
    if strangers := set(given) - set(SPLITS):
        raise InputError(f"data has {', '.join(strangers)}, but the splits are {', '.join(SPLITS)}")
    splits: dict[str, list[Sentence]] = {}
    tallies: dict[str, dict[str, Any]] = {}
    for split in SPLITS:
        counts = ReadCounts()
        if split in given:
            sentences = map(as_sentence, given[split])
            is_partial = data.partial and split == "train"
            splits[split] = _clean_given(
                map(as_partial, sentences) if is_partial else sentences, data, counts
            )
        elif split == "unlabelled" and not data.unlabelled:
            splits[split] = []
        elif split in splits:  # It was held out of train.
            tallies[split] = asdict(ReadCounts(len(splits[split]))) | {"held_out": True}
        else:
            with reporter.task(f"reading {split}") as advance, rare_collection():
                splits[split] = read_split(
                    data, split, counts, annotated and split != "unlabelled", advance, seed
                )
        if counts.sentences:
            tallies[split] = asdict(counts)
            reporter.say(f"{split}: {counts}")
        if split == "train" and data.split and splits["train"]:
            splits = hold_out(splits["train"], data.split)
            for name in splits.keys() - {"train"}:  # A partial tree is nothing to score against.
                splits[name] = [
                    each if each.known is None else replace(each, tree=None, known=None)
                    for each in splits[name]
                ]
            sizes = ", ".join(f"{len(sentences):,} for {name}" for name, sentences in splits.items())
            reporter.say(f"split into {sizes}")
    for tally in tallies.values():
        del tally["first_error"]
    return splits, tallies


@contextmanager
def rare_collection() -> Iterator[None]:
    """A corpus is millions of objects and no cycle, which Python's collector would search again and again."""
    threshold = gc.get_threshold()[0]
    gc.set_threshold(threshold and 1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(threshold)


def hold_out(sentences: Sequence[Sentence], sizes: HeldOut) -> dict[str, list[Sentence]]:
    """Train, and whichever of dev and test has a size. Each keeps the corpus's order."""
    draw = random.Random(sizes.seed)
    rest = sorted(range(len(sentences)), key=lambda _: draw.random())  # Python keeps only `random` stable.
    chosen = {}
    for split, size in {"test": sizes.test, "dev": sizes.dev}.items():  # So test does not depend on dev.
        if size:
            count = int(size) if size >= 1 else max(1, round(size * len(sentences)))
            chosen[split], rest = rest[:count], rest[count:]
    if not rest:
        raise InputError(f"data.split leaves none of the {len(sentences):,} sentences to train on; lower it")
    chosen["train"] = rest
    return {split: [sentences[i] for i in sorted(chosen[split])] for split in SPLITS if split in chosen}


def files_of(splits: Splits) -> dict[str, list[str]]:
    """The files that each split's sentences came from."""
    return {
        split: list(dict.fromkeys(str(each.file) for each in sentences if each.file))
        for split, sentences in splits.items()
        if sentences
    }


def read_split(
    data: DataConfig,
    split: str,
    counts: ReadCounts,
    annotated: bool = False,
    advance: Callable[[int], None] = lambda _: None,
    seed: int = 0,
) -> list[Sentence]:
    sentences: list[Sentence] = []
    try:
        for source in getattr(data, split):
            found = read(
                expand(source.path),
                data.cleaning_of(source),
                format=source.format or data.format,
                column=source.column or data.column,
                encoding=source.encoding or data.encoding,
                annotated=annotated,
                partial=(data.partial and split == "train") if source.partial is None else source.partial,
                dependencies=expand(source.dependencies),
                skip_bad=data.skip_bad,
                max_depth=data.max_depth,
                counts=counts,
            )
            first = len(sentences)
            found = pack(map(_without_offsets, found), first)
            while part := list(islice(found, 1000)):
                sentences += part
                advance(len(part))
            if source.sample:
                draw = random.Random(seed)
                chosen = sorted(range(first, len(sentences)), key=lambda _: draw.random())[: source.sample]
                counts.sentences -= len(sentences) - first - len(chosen)
                sentences[first:] = [sentences[index] for index in sorted(chosen)]
    except MissingCorpusError as error:
        command = download_command(error.file or "")
        remedy = (
            f"fetch it with `{command}`, or point PCFG_DATA at your copy" if command else "check the path"
        )
        if command and split == "unlabelled":
            remedy += "; with a corpus of your own, also set data.unlabelled"
        elif command and split != "train":
            remedy += (
                "; with a corpus of your own, also set data.dev and data.test (null will do), or data.split"
            )
        raise InputError(f"no such file or folder (data.{split}); {remedy}", error.file) from None
    if counts.bad:
        _log.warning("data.%s: %s", split, counts)
    return sentences


def _without_offsets(sentence: Sentence) -> Sentence:
    """Those of tokenized text outweigh all the rest. No one else holds the sentence yet."""
    object.__setattr__(sentence if sentence.original is None else sentence.original, "offsets", None)
    return sentence


def within_training_lengths(sentences: Sequence[Sentence], data: DataConfig) -> list[Sentence]:
    shortest, longest = data.train_min_length, data.train_max_length or math.inf
    return [sentence for sentence in sentences if shortest <= len(sentence) <= longest]


def without_repeats(sentences: Sequence[Sentence], repeats: str, settings: Any) -> Sequence[int]:
    """The places to keep. Of n sentences that read alike: all, the square root of n (rounded up), or the first."""
    if repeats == "all":
        return range(len(sentences))
    seen: Counter[object] = Counter()
    kept = []
    for place, sentence in enumerate(sentences):
        key = (model_input(sentence, settings), *(getattr(sentence, name) for name in settings.supervision))
        key += (repr(sentence.known),) * bool(sentence.known)
        before, seen[key] = seen[key], seen[key] + 1
        if not before or (repeats == "sqrt" and math.isqrt(before) ** 2 == before):
            kept.append(place)
    return kept


def _clean_given(sentences: Iterable[SentenceLike], data: DataConfig, counts: ReadCounts) -> list[Sentence]:
    cleaning = data.cleaning
    cleaned = list(pack(clean(as_sentence(sentence), cleaning) for sentence in sentences))
    kept = [
        each for each in cleaned if cleaning.min_length <= len(each) <= (cleaning.max_length or len(each))
    ]
    counts.sentences = len(kept)
    counts.too_short = sum(len(each) < cleaning.min_length for each in cleaned)
    counts.too_long = len(cleaned) - counts.sentences - counts.too_short
    return kept
