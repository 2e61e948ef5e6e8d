"""A site's defaults, and the settings of the cluster that a job used to run on."""

import os
import re

from shardfit.foreign.documents import parse_pairs, read_text
from shardfit.foreign.settings import Settings
from shardfit.storage.filesystems import absolute

SITE_FILE = "SHARDFIT_SITE_CONFIG"

_CLUSTER_KEY = re.compile(
    r"(?i)guagua|mapred|io\.|hadoop|yarn|zookeeper|dfs\.|fs\.|pig\.|spark\.(?!ml\.)"
)


def lay_site_defaults(settings: Settings, variables: str, foreign_keys: str) -> None:
    """The site's file, then the environment's variables that start with `variables`.

    One file serves both tools, so its keys that match `foreign_keys` are for the other.
    """
    if location := os.environ.get(SITE_FILE):
        with settings.blaming(SITE_FILE):
            pairs = parse_pairs(read_text(absolute(location)), location)
            settings.lay_over([x for x in pairs if not re.match(foreign_keys, x[0])], location)
    named = [pair for pair in sorted(os.environ.items()) if pair[0].startswith(variables)]
    settings.lay_over(list(named), "the environment")


def accept_cluster_keys(settings: Settings) -> None:
    settings.idle(*filter(_CLUSTER_KEY.match, settings.unasked()))
