"""Storing a session of the game whose buffer the caller fills, with no game and no threads."""

from simlog.logger.bridges.assetto.storing import PART_BYTES, GameOptions, SessionSource
from simlog.logger.bridges.recording import LiveRecorder


class SessionRecorder(LiveRecorder):
    """`options` are the fields of `GameOptions`. Call `flush` to store what the buffer holds."""

    def __init__(self, buffer, logs, via, **options):
        self._session = SessionSource(buffer, GameOptions(via, **options))
        super().__init__(self._session, logs, part_bytes=PART_BYTES)
        self.start()

    def close(self, status):
        self._session.ended = True
        return self.stop(status)[0]
