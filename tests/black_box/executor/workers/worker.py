"""A worker that does what each task's body says. It notes what happens to it in `events`."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

CONCURRENT = "concurrent" in sys.argv
cancelled = set()
writing = threading.Lock()


def note(text):
    with open("events", "a") as events:
        events.write(f"{text}\n")


def write(text):
    with writing, open(4, "w", closefd=False) as answers:
        answers.write(text)


def hold(name, until=lambda: False):
    with open(f"{name}.tmp", "w") as file:
        file.write(str(os.getpid()))
    os.rename(f"{name}.tmp", f"{name}.pid")
    while os.path.exists("hold.sh") and not os.path.exists(f"{name}.go") and not until():
        time.sleep(0.02)


def run(task, line):
    number, name = task["task"], task["id"]
    order = task.get("body") if isinstance(task.get("body"), dict) else {}
    answer = {"task": number, "result": str(os.getpid()), **order.get("answer", {})}
    note(f"start {name}")
    for step in order.get("do", ["keep"]):
        if step == "keep":
            with open(f"{name}.json", "w", encoding="utf-8") as file:
                file.write(line)
        elif step == "hold":
            hold(name)
        elif step == "heed":
            hold(name, lambda: number in cancelled)
        elif step == "child":
            subprocess.Popen(["sh", "hold.sh", f"{name}-child"], start_new_session=True)
            while not os.path.exists(f"{name}-child.pid"):
                time.sleep(0.02)
        elif step == "chatter":
            for _ in range(3000):
                print(json.dumps({"task": number, "error": "only the log"}) * 10, flush=True)
        elif step == "secret":
            print("the token is", os.environ["TOKEN"], file=sys.stderr, flush=True)
            answer["error"] = f"refused {os.environ['TOKEN']}"
        elif step == "large":
            answer["result"] = "x" * order["bytes"]
        elif step == "crash":
            raise RuntimeError("it broke")
        elif step == "exit":
            os._exit(0)
        elif step == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif step == "garbage":
            write("Starting up...\n")
        elif step == "half":
            write('{"task": ')
        elif step == "endless":
            write("x" * (2 << 20))
        elif step == "other":
            write(json.dumps({"task": number + 1000}) + "\n")
        elif step == "answer":
            write(json.dumps(answer) + "\n")
        elif step == "close":
            os.close(4)
    note(f"end {name}")
    write(json.dumps(answer) + "\n")


def stopped(number, _):
    note(f"signal {number}")
    os._exit(1)


signal.signal(signal.SIGTERM, stopped)
signal.signal(signal.SIGINT, stopped)
if os.path.exists("broken"):
    sys.exit("no database")
note(f"up {os.environ.get('VERSION', '')}")
for line in open(3, encoding="utf-8"):
    task = json.loads(line)
    if "cancel" in task:
        cancelled.add(task["cancel"])
    elif CONCURRENT:
        threading.Thread(target=run, args=(task, line)).start()
    else:
        run(task, line)
note(f"eof {os.environ.get('VERSION', '')}")
if "linger" in sys.argv:
    hold("exit")
