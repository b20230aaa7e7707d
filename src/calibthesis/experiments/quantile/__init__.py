"""The chapter on quantile methods: its ``study``, ``figures``, ``claims`` and ``theory``."""
