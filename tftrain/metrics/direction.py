"""Whether a metric is better high or low, as far as its name tells."""

import re

_LOWER_IS_BETTER = re.compile(
    r"(ade|bce|ber|bpb|bpc|brier|ce|cer|chamfer|cost|crossentropy|crps|deviance|dist|distance"
    r"|divergence|ece|eer|entropy|epe|err|error|fde|fid|fnr|fpr|hausdorff|hinge|huber|kl|kld|l1|l2"
    r"|logcosh|lpips|mae|mape|mase|medae|mpjpe|mse|msle|nll|nme|nmse|nrmse|perplexity|ppl|regret"
    r"|residual|rmse|rmsle|smape|ter|wer|xent)s?\d*"
)
_HIGHER_IS_BETTER = re.compile(
    r"(acc|accuracy|ap|auc|auprc|auroc|bleu|corr|correct|correlation|dice|f1|fbeta|fscore|iou"
    r"|jaccard|kappa|map|mcc|miou|mrr|ndcg|pck|pearson|precision|psnr|r2|recall|reward|rouge"
    r"|sensitivity|similarity|spearman|specificity|ssim|success|tar|tpr)s?\d*"
)
_TOP_K = re.compile(r"\b(top|rank) ?(\d+|k)\b")
_ERROR = re.compile(r"err(or)?s?\d*")
# These may turn a metric round, or name a class: neg_mse, but negative_recall.
_NEGATIONS = frozenset(("neg", "negative", "negated", "minus", "inv", "inverse"))


def direction_of(name: str) -> str | None:
    """Returns "min" or "max" for the better values of a metric, or None if its name does not tell.

    Only whole words count, so "terrain_iou" holds no "err". A loss is a loss whatever it is made
    of, and so is an error at the end, as in "top1_error". Other names with words of both kinds,
    such as "recall_at_fpr", do not tell.
    """
    words = _words_of(name)
    if any(_is_loss(word) for word in words):
        return "min"
    if _NEGATIONS.intersection(words):
        return None
    telling = [word for word in words if _tells(word)]
    if telling and _ERROR.fullmatch(telling[-1]):
        return "min"
    directions = {"min" if _LOWER_IS_BETTER.fullmatch(word) else "max" for word in telling}
    if _TOP_K.search(" ".join(words)) or words == ["score"]:
        directions.add("max")
    return directions.pop() if len(directions) == 1 else None


def _tells(word: str) -> bool:
    return bool(_LOWER_IS_BETTER.fullmatch(word) or _HIGHER_IS_BETTER.fullmatch(word))


def _words_of(name: str) -> list[str]:
    """Splits at punctuation and at the humps of valMSE and MSELoss, but not those of mIoU."""
    words = []
    for part in re.findall(r"[A-Za-z0-9]+", name):
        if _tells(part.lower()):
            words.append(part.lower())
        else:
            humps = re.findall(r"IoU|[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", part)
            words += [hump.lower() for hump in humps]
    return words


def _is_loss(word: str) -> bool:
    """Also for names such as logloss and loss2."""
    return bool(re.fullmatch(r"[a-z]*loss(es)?\d*", word)) and word not in ("gloss", "floss")
