"""Hydra's config repository, without the work that it would repeat for each composition."""

import copy
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult

_BUNDLED: dict[str, ConfigResult | None] = {}


class Repository(ConfigRepository):
    def __deepcopy__(self, memo: Any) -> "Repository":
        """Hydra copies it in order to replace its list of sources. A deep copy would take in the whole ConfigStore."""
        return copy.copy(self)

    def load_config(self, config_path: str) -> ConfigResult | None:
        """The files that come with Hydra are parsed once. Composing changes a config, so it gets a copy."""
        source = self._find_object_source(config_path, ObjectType.CONFIG)
        if source is None or source.provider != "hydra":
            return super().load_config(config_path)
        if config_path not in _BUNDLED:
            _BUNDLED[config_path] = super().load_config(config_path)
        return copy.deepcopy(_BUNDLED[config_path])
