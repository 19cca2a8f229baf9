"""The benchmark's worker. It decodes each task, and answers it at once."""

import json

with open(3, encoding="utf-8") as tasks, open(4, "w", buffering=1) as answers:
    for line in tasks:
        answers.write(json.dumps({"task": json.loads(line)["task"]}) + "\n")
