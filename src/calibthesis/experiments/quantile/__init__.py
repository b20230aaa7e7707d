"""The chapter on quantile methods: its ``study``, ``figures``, ``claims`` and ``theory``.

``maqr`` has the versions of MAQR, and ``drawings`` the pictures that need no study.
"""
