"""Greets whoever each task names, one task at a time."""

import json

with open(3, encoding="utf-8") as tasks, open(4, "w", buffering=1) as answers:
    for line in tasks:
        task = json.loads(line)
        try:
            answer: dict[str, object] = {"result": f"hello {task['body']['name']}"}
        except (KeyError, TypeError):
            answer = {"error": "the body has no name", "retry": False}
        print(json.dumps({"task": task["task"], **answer}), file=answers)
