"""Seeded mixed text, and small tokenizers trained on it in the style of each model family."""

import json
import random
from functools import cache
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

from tools.common.corpus import PERPLEXITY_TEXT

WORDS = """the of and to in is that it for was capital France token stream quick brown Über naïve
résumé I'm DON'T we'll they've it's 'S 0 7 42 2024 3.14159 1,000,000 ٣٤ ²½ Ⅷ x=y+1; foo_bar() {a[i]}
#include <vector> // https://example.org/a?b=c ... — « » ¿ 、。 привет мир 你好 世界 こんにちは
한국어 مرحبا שלום नमस्ते สวัสดี 😀 👍🏽 👩‍👩‍👧 🇫🇷 ▁ ▁▁ Ġ <0x41> ſ K <s> </s> <|im_end|>
<|im_ <|endoftext|> <tool> <tool>x [left] [right] lone folded""".split()  # noqa: SIM905
MARKS = ["e\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "\u1112\u1161\u11ab", "\u0958"]
GAPS = [" "] * 12 + ["", "", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\xa0", "\u3000"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def mixed_text(rng: random.Random, words: int, strangers: float = 0.1) -> str:
    """Prose, code, scripts and emoji; a share of the words are characters drawn at random."""
    parts = [rng.choice(["", "", " "])]
    for _ in range(words):
        if rng.random() < strangers:
            low, high = rng.choice([(0, 0x80), (0x80, 0x400), (0x400, 0xD800), (0xE000, 0x20000)])
            parts.append(chr(rng.randrange(low, high)) * rng.randint(1, 2))
        else:
            parts.append(rng.choice(WORDS + MARKS))
        parts.append(rng.choice(GAPS))
    return "".join(parts)


@cache
def large_text() -> str:
    """About 4 MB: English prose, the project's sources and pages, and mixed text."""
    root = Path(__file__).resolve().parents[3]
    files = [PERPLEXITY_TEXT]
    for pattern in ("docs/**/*.md", "compiler/*/*.cpp", "passes/*/*.cpp", "tools/*/*.py"):
        files += sorted(root.glob(pattern))
    return "".join(file.read_text() for file in files) + mixed_text(random.Random(2), 400_000)


def train(large: bool, pre_tokenizer, alphabet=(), **options) -> dict:
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=32_000 if large else 700,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    rng = random.Random(0)
    corpus = [mixed_text(rng, 50, 0).replace("<", "") for _ in range(200)]
    corpus += large_text().replace("<", "").splitlines(keepends=True) if large else []
    tokenizer.train_from_iterator(corpus, trainer)
    return json.loads(tokenizer.to_str())


def load(description: dict) -> Tokenizer:
    return Tokenizer.from_str(json.dumps(description))


def with_bos(template: str = "<s> $A"):
    return post.TemplateProcessing(single=template, special_tokens=[("<s>", 1), ("</s>", 2)])


def byte_level(large: bool, *steps, **options) -> Tokenizer:
    tokenizer = load(train(large, pre.Sequence(list(steps)), pre.ByteLevel.alphabet(), **options))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(large: bool) -> Tokenizer:
    description = train(
        large, pre.Metaspace(), unk_token="<unk>", fuse_unk=True, byte_fallback=True
    )
    model = description["model"]
    for byte in range(256):
        model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])
    # As in Llama 2, runs of spaces have tokens, and a token may be made in several ways.
    for left, right in [("▁", "▁"), ("▁▁", "▁▁"), ("▁", "▁▁"), ("▁▁", "▁"), ("▁▁▁", "▁")]:
        model["vocab"].setdefault(left + right, len(model["vocab"]))
        model["merges"].append([left, right])
    tokenizer = load(description)
    tokenizer.post_processor = with_bos()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def llama2(large: bool) -> Tokenizer:
    tokenizer = sentence_piece(large)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.pre_tokenizer = None
    return tokenizer


def mistral(large: bool) -> Tokenizer:
    tokenizer = sentence_piece(large)
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def phi3(large: bool) -> Tokenizer:
    """Llama 2's, with no BOS and with tokens that swallow the space after them."""
    tokenizer = llama2(large)
    tokenizer.post_processor = with_bos("$A")
    tokenizer.add_special_tokens([AddedToken("<|endoftext|>", rstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("</s>", rstrip=True, normalized=False)])
    return tokenizer


def gemma(large: bool) -> Tokenizer:
    """No space before the text, and runs of line breaks as added tokens."""
    description = json.loads(sentence_piece(large).to_str())
    vocabulary = description["model"]["vocab"]
    # As in Gemma, a few tokens span two words.
    for token in ("f▁", "▁of▁", "▁of▁the"):
        vocabulary.setdefault(token, len(vocabulary))
    # A converted SentencePiece model lists every way to make each token.
    description["model"]["merges"] = [
        [token[:cut], token[cut:]]
        for token in sorted(vocabulary, key=lambda token: ("f▁" not in token, vocabulary[token]))
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    del description["decoder"]["decoders"][-1]
    tokenizer = load(description)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    runs = [unit * count for unit in "\n\t▁" for count in range(1 + (unit == "▁"), 32)]
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs])
    return tokenizer


def llama3(large: bool) -> Tokenizer:
    split = pre.Split(Regex(LLAMA3_PATTERN), "isolated")
    tokenizer = byte_level(large, split, pre.ByteLevel(False, use_regex=False), ignore_merges=True)
    tokenizer.post_processor = post.Sequence([post.ByteLevel(), with_bos()])
    # Without its later merges, many words are reached only through ignore_merges.
    description = json.loads(tokenizer.to_str())
    del description["model"]["merges"][20_000 if large else 250 :]
    return load(description)


def qwen3(large: bool) -> Tokenizer:
    """Qwen2's too."""
    split = pre.Split(Regex(LLAMA3_PATTERN.replace("{1,3}", "")), "isolated")
    tokenizer = byte_level(large, split, pre.ByteLevel(False, use_regex=False))
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def tekken(large: bool) -> Tokenizer:
    """The later Mistral models', which parts words by their case."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    lead = r"[^\r\n\p{L}\p{N}]?"
    rest = r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = pre.Split(Regex(f"{lead}{upper}*{lower}+|{lead}{upper}+{lower}*|{rest}"), "isolated")
    return byte_level(large, split, pre.ByteLevel(False, use_regex=False), ignore_merges=True)


def falcon(large: bool) -> Tokenizer:
    return byte_level(
        large,
        pre.Punctuation("contiguous"),
        pre.ByteLevel(add_prefix_space=True),
        pre.Digits(),
        pre.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
    )


def metaspace(large: bool) -> Tokenizer:
    """Has no byte fallback, so it uses the unknown token."""
    tokenizer = load(train(large, pre.Metaspace(), unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Replace(Regex(" {2,}"), " ")
    tokenizer.post_processor = with_bos("<s> $A </s>")
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


STYLES = {
    style.__name__: style
    for style in (llama2, mistral, phi3, gemma, llama3, qwen3, tekken, falcon, metaspace)
}


@cache
def style_json(name: str, large: bool = False) -> str:
    tokenizer = STYLES[name](large)
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.add_tokens(
        [
            AddedToken("<tool>", normalized=False),
            AddedToken("<tool>x", normalized=False),
            AddedToken("[left]", lstrip=True, normalized=False),
            AddedToken("[right]", rstrip=True, normalized=False),
            AddedToken("lone", single_word=True, normalized=False),
            AddedToken("folded e\u0301", normalized=True),
            AddedToken("folded", normalized=True, rstrip=True, lstrip=True),
        ]
    )
    return tokenizer.to_str()
