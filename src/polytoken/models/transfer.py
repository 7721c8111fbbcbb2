"""Starting a model from another one's weights."""

from collections.abc import Collection

import torch
from torch import nn

from polytoken.models.model import Model


def transfer(source: Model, model: Model, head_scope: str | None = None, anew: Collection[str] = ()) -> list[str]:
    """Copy the backbone, and each domain that both read and is not made `anew`. Returns those not wholly copied.

    With `head_scope`, each head is also copied from the source's head of that prefix and name, or of that name alone.
    """
    own = (model.mask, model.coarse_gain)
    new, theirs = [], list(source.config.layouts)
    with torch.no_grad():
        torch._foreach_copy_(own, (source.mask, source.coarse_gain))
        model.backbone.load_state_dict(source.backbone.state_dict())
        for domain, encoder, bias in zip(model.config.layouts, model.encoders, model.relation_bias, strict=True):
            if domain in theirs:
                bias.copy_(source.relation_bias[theirs.index(domain)])
            elif source.config.pretrained:  # its heads already attend as they should
                bias.zero_()
            if (
                domain not in theirs
                or domain in anew
                or not _copy_what_fits(source.encoders[theirs.index(domain)], encoder)
            ):
                new.append(domain)
        if model.output_table is not None and source.output_table is not None:
            model.output_table.copy_(source.output_table)
        if model.class_token is not None and source.class_token is not None:
            model.class_token.copy_(source.class_token)
        if model.decoder is not None and source.decoder is not None:
            model.decoder.load_state_dict(source.decoder.state_dict())
        resamplers = dict(zip(source.config.latents, source.resamplers, strict=True))
        for domain, resampler in zip(model.config.latents, model.resamplers, strict=True):
            if domain in resamplers:
                _copy_what_fits(resamplers[domain], resampler)
        if head_scope is not None:
            for name in model.config.outputs:
                scoped = head_scope + name
                _copy_what_fits(source.head(scoped if scoped in source.config.outputs else name), model.head(name))
    return new


def _copy_what_fits(source: nn.Module, module: nn.Module) -> bool:
    """Return whether everything fitted. Other tokenizer options may give some weights another shape."""
    theirs, own = source.state_dict(), module.state_dict()
    fitting = {name: theirs[name] for name in own if name in theirs and theirs[name].shape == own[name].shape}
    module.load_state_dict(fitting, strict=False)
    return len(fitting) == len(own)
