"""Reading the corpora that a config names."""

import logging
from collections.abc import Sequence

from pcfg_torch.corpus import ReadCounts, Sentence, read
from pcfg_torch.corpus.sources import MissingCorpusError
from pcfg_torch.downloads import download_command
from pcfg_torch.errors import InputError
from pcfg_torch.training.config.schema import DataConfig, expand

_log = logging.getLogger(__name__)


def read_split(data: DataConfig, split: str, counts: ReadCounts) -> list[Sentence]:
    sentences: list[Sentence] = []
    try:
        for source in getattr(data, split):
            sentences += read(
                expand(source.path),
                data.cleaning_of(source),
                format=source.format or data.format,
                encoding=source.encoding or data.encoding,
                dependencies=expand(source.dependencies),
                skip_bad=data.skip_bad,
                max_depth=data.max_depth,
                counts=counts,
            )
    except MissingCorpusError as error:
        command = download_command(error.file or "")
        remedy = (
            f"fetch it with `{command}`, or point PCFG_DATA at your copy" if command else "check the path"
        )
        if command and split != "train":
            remedy += "; to train on a corpus of your own, also set data.dev and data.test, or make them null"
        raise InputError(f"no such file or folder (data.{split}); {remedy}", error.file) from None
    if counts.bad:
        _log.warning("data.%s: %s", split, counts)
    return sentences


def within_training_lengths(sentences: Sequence[Sentence], data: DataConfig) -> list[Sentence]:
    longest = data.train_max_length or float("inf")
    return [sentence for sentence in sentences if data.train_min_length <= len(sentence) <= longest]
