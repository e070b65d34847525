"""One token a symbol."""

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from counterlens.languages.corpus import is_compact
from counterlens.languages.spec import BOS, PAD


def symbol_tokenizer(alphabet: tuple[str, ...]) -> PreTrainedTokenizerFast:
    vocabulary = {token: index for index, token in enumerate((*alphabet, PAD, BOS))}
    # There is no token for unknown symbols, so they raise an error.
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<symbol of this language>"))
    splits = [pre_tokenizers.WhitespaceSplit()]
    if is_compact(alphabet):
        splits.append(pre_tokenizers.Split(Regex("."), behavior="isolated"))
        tokenizer.decoder = decoders.Fuse()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=BOS,
        eos_token=PAD,
        pad_token=PAD,
        padding_side="right",
    )
