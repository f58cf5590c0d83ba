"""FOLDER [COMMAND...]: prints each scalar's steps and values, as a TensorBoard that ran throughout COMMAND has them."""

import json
import subprocess
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1]).Reload()
if command := sys.argv[2:]:
    subprocess.run(command, check=True, capture_output=True)
    events.Reload()
print(json.dumps({tag: [[one.step, one.value] for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]}))
