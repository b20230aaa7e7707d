"""The chapter on calibration: its ``study``, ``figures`` and ``claims``."""
