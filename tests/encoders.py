"""Tiny random encoders, one for each way of cutting words into pieces."""

import atexit
import shutil
import string
import tempfile
from functools import cache

import torch

POSITIONS = 26
_TEXT = ["the dog saw a big cat away", "owls hunt mice", string.ascii_letters + string.digits + ".,'\"()[]"]


def _tokenizer(style):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

    marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    sizes = {"vocab_size": 120, "special_tokens": marks, "show_progress": False}
    if style == "wordpiece":
        letters = sorted(set("".join(_TEXT)) - {" "})
        pieces = [*marks, *letters, *(f"##{each}" for each in letters), "the", "dog", "cat", "saw", "big"]
        tokenizer = Tokenizer(models.WordPiece({x: i for i, x in enumerate(pieces)}, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif style == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer.train_from_iterator(_TEXT, trainers.BpeTrainer(initial_alphabet=alphabet, **sizes))
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.train_from_iterator(_TEXT, trainers.UnigramTrainer(unk_token="[UNK]", **sizes))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    return tokenizer


def save(path, style="wordpiece", seed=0):
    import transformers

    names = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=_tokenizer(style), **names)
    family = {"wordpiece": "bert", "bytes": "roberta", "sentencepiece": "xlm-roberta"}[style]
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), max_position_embeddings=POSITIONS, pad_token_id=0, **sizes
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        transformers.AutoModel.from_config(config).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return str(path)


@cache
def folder(style="wordpiece"):
    path = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return save(path, style)
