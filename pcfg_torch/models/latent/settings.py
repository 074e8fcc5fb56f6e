"""The config keys of latent-annotation grammars."""

from pydantic import Field

from pcfg_torch.models.treebank import TreebankSettings


class LatentSettings(TreebankSettings):
    """The inherited keys shape the coarse grammar, by default the barest one."""

    horizontal: int | None = Field(default=0, ge=0)
    refinement_prior: float = Field(default=6.0, ge=0)
    fallback: bool = True  # to the coarse grammar
    rounds: int = Field(default=4, ge=0, le=7)
    split_epochs: int = Field(default=40, ge=1)
    merge_epochs: int = Field(default=15, ge=0)
    merge_fraction: float = Field(default=0.5, ge=0, le=1)
    noise: float = Field(default=0.1, gt=0, le=1)
    rule_smoothing: float = Field(default=0.05, ge=0, le=1)
    word_smoothing: float = Field(default=0.1, ge=0, le=1)
    training_prior: float = Field(default=5.0, gt=0)
    pruning: float = Field(default=1e-3, ge=0, lt=1)

    def coarse(self) -> TreebankSettings:
        inherited = self.model_dump(include=set(TreebankSettings.model_fields))
        return TreebankSettings.model_validate(inherited | {"fallback": False})
