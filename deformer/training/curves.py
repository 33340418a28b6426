"""The lines of `metrics.jsonl` again, for TensorBoard, if it is installed.

Events are written directly. SummaryWriter's thread loses the latest ones to a kill, and answers a full disk
with a traceback.
"""

import os
import socket
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


class Curves:
    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard is told to drop earlier runs' points from `first_step` on, which were never saved."""
        self.path = folder / f"events.out.tfevents.{time.time_ns()}.{socket.gethostname()}.{os.getpid()}"
        self.first_step, self.installed = first_step, find_spec("tensorboard") is not None

    def add(self, step: int, values: dict[str, float]) -> None:
        if not self.installed:
            return
        event = import_module("tensorboard.compat.proto.event_pb2").Event
        writer = import_module("tensorboard.summary.writer.record_writer").RecordWriter
        points = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        events = [{"step": step, "summary": {"value": points}}]
        with self.path.open("ab") as file:
            if not file.tell():
                restart = {"step": min(self.first_step, step), "session_log": {"status": "START"}}
                events = [{"file_version": "brain.Event:2"}, restart, *events]
            for fields in events:
                writer(file).write(event(wall_time=time.time(), **fields).SerializeToString())
