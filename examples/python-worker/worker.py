#!/usr/bin/env python3
"""A Spindle worker that needs only Python's standard library.

    python3 worker.py [--gateway URL] [--queue NAME] [--id NAME]

It takes the gateway's token, if there is one, from SPINDLE_TOKEN. Put your own
work in handle(). The rest keeps a signal from ever being in two hands.
"""

import argparse
import contextlib
import http.client
import json
import logging
import math
import multiprocessing
import os
import queue
import re
import signal
import socket
import sys
import threading
import time
import urllib.parse

log = logging.getLogger("worker")

if hasattr(sys, "set_int_max_str_digits"):
    sys.set_int_max_str_digits(0)  # or one long number in a payload would stop every worker that claims it


class Permanent(Exception):
    """Raise this from handle() to fail a signal for good. Any other exception retries it."""


class Snooze(Exception):
    """Raise Snooze(seconds) from handle() if nothing happened, to try again then at no cost in attempts."""


def handle(sig, notes):
    """Do one signal's work, and return its output. It runs in a process of its own, which may be killed at any point."""
    payload = sig["payload"] if isinstance(sig["payload"], dict) else {}
    print("start", sig["id"], json.dumps(sig["payload"]), flush=True)
    if sig.get("snoozes", 0) < payload.get("snoozes", 0):
        raise Snooze(0.1)
    for row in range(sig.get("checkpoint", 0), payload.get("rows", 0)):
        notes.checkpoint(row + 1)
        notes.progress(row + 1, payload["rows"])
    time.sleep(payload.get("seconds", 0))
    if "fail" in payload:
        raise Permanent(payload["fail"])
    print("done", sig["id"], flush=True)
    return payload.get("output")


class Unavailable(Exception):
    """The request may or may not have taken effect. It is safe to repeat."""


class Lost(Exception):
    """The claim is no longer ours."""


class Refused(Exception):
    """The request is wrong, and repeating it would not help."""


class Gateway:
    def __init__(self, url, token):
        self.url = urllib.parse.urlsplit(url)
        if self.url.scheme not in ("http", "https"):
            sys.exit(f"--gateway must start with http:// or https://, not {url!r}")
        self.headers = {"Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = "Bearer " + token

    def post(self, path, body, timeout):
        connect = http.client.HTTPSConnection if self.url.scheme == "https" else http.client.HTTPConnection
        connection = connect(self.url.netloc, timeout=timeout)
        try:
            connection.request("POST", self.url.path.rstrip("/") + "/api/v1" + path, json.dumps(body), self.headers)
            response = connection.getresponse()
            status, text = response.status, response.read().decode(errors="replace").strip()
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(error) from error
        finally:
            connection.close()
        if status == 200:
            return json.loads(text)
        if status >= 500 or status in (408, 429):
            raise Unavailable(text)
        if status in (404, 409) and path != "/claims":
            raise Lost(text)
        raise Refused(f"the gateway refused {path}: {text}")


def seconds(duration):
    """Read a duration such as "2m30s"."""
    units = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    return sum(float(n) * units[unit] for n, unit in re.findall(r"([\d.]+)([^\d.]+)", duration))


class Claim:
    """The requests about one claim."""

    def __init__(self, gateway, grant):
        self.gateway, self.token, self.id = gateway, grant["token"], grant["signal"]["id"]
        self.every, self.give_up_after = seconds(grant["heartbeatEvery"]), seconds(grant["giveUpAfter"])

    def post(self, action, **fields):
        return self.gateway.post(f"/signals/{self.id}/{action}", {"token": self.token, **fields}, max(self.every, 5))

    def persist(self, request):
        """Repeat a request until it is confirmed, or raises Lost."""
        while True:
            try:
                return request()
            except Unavailable as error:
                log.warning("%s: trying again: %s", self.id, error)
                time.sleep(min(self.every / 4, 2))


class Notes:
    """What handle() can say while it runs."""

    def __init__(self, claim, pipe):
        self.claim, self.pipe = claim, pipe

    def checkpoint(self, value):
        """Return once value is stored. A later spin finds it in sig["checkpoint"]."""
        self.claim.persist(lambda: self.claim.post("checkpoint", checkpoint=value))

    def progress(self, done, total=0, note=""):
        """Call this at any rate: only the latest is sent, with a heartbeat."""
        self.pipe.send(("progress", {"done": max(int(done), 0), "total": max(int(total), 0), "note": str(note)[:512]}))


def completion(output):
    """Return the fields that complete a signal. No output may undo its success."""
    try:
        return {} if output is None else {"output": json.loads(json.dumps(output))}
    except Exception as error:
        log.warning("the output is not JSON: %s", error)
        return {"output": math.nan}  # nor is this, so the gateway marks it as dropped


def run_handler(sig, claim, pipe):
    """The child process: it runs handle(), unless the worker dies first."""

    def die_with_worker():
        multiprocessing.parent_process().join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C lets the spin finish
    threading.Thread(target=die_with_worker, daemon=True).start()
    try:
        pipe.send(("complete", completion(handle(sig, Notes(claim, pipe)))))
    except Snooze as snooze:
        pipe.send(("snooze", {"delay": f"{min(max(float(snooze.args[0]), 0), 1e9):.3f}s"}))
    except Exception as error:
        pipe.send(("fail", {"error": repr(error)[:4096], "permanent": isinstance(error, Permanent)}))


class Spin:
    """One claim, from its acknowledgement to its ending."""

    def __init__(self, claim):
        self.claim = claim
        self.deadline = 0.0
        self.progress = self.reported = None
        self.stop_reasons = queue.SimpleQueue()
        self.ended = threading.Event()

    def renew(self, action, **fields):
        # The database renewed the claim at some time after this, however late the answer comes.
        sent = time.monotonic()
        answer = self.claim.post(action, **fields)
        self.deadline = sent + self.claim.give_up_after
        if answer["cancelRequested"]:
            self.stop_reasons.put("an operator cancelled it")
        return answer

    def heartbeat(self):
        progress = self.progress
        self.renew("heartbeat", **({} if progress == self.reported else {"progress": progress}))
        self.reported = progress

    def keep_alive(self):
        due = time.monotonic() + self.claim.every
        while not self.ended.wait(min(self.claim.every / 4, 2)):
            try:
                if time.monotonic() >= due or self.progress != self.reported:
                    self.heartbeat()
                    due = time.monotonic() + self.claim.every
            except Unavailable:
                pass  # it is still due
            except Lost:
                self.stop_reasons.put("the claim is lost")
                return

    def reason_to_stop(self):
        if time.monotonic() >= self.deadline:
            return "no heartbeat was confirmed in time"
        return None if self.stop_reasons.empty() else self.stop_reasons.get()

    def supervise(self, sig):
        """Run the handler, and return how to end the claim once the handler is gone.

        This thread never touches the network, so no stalled request can make it late.
        """
        context = multiprocessing.get_context("spawn")
        messages, pipe = context.Pipe(duplex=False)
        child = context.Process(target=run_handler, args=(sig, self.claim, pipe))
        run_until = time.monotonic() + (seconds(sig.get("maxRun", "")) or math.inf)
        reason = self.reason_to_stop()
        if not reason:
            child.start()
            pipe.close()
            try:
                while not (reason := self.reason_to_stop()):
                    if messages.poll(min(self.claim.every / 10, 0.5)):
                        action, fields = messages.recv()
                        if action != "progress":
                            return action, fields
                        self.progress = fields
                    if time.monotonic() >= run_until:
                        return "fail", {"error": "the spin passed its run limit", "unknown": True}
            except (EOFError, OSError):
                return "fail", {"error": "the handler's process died", "unknown": True}
            finally:
                child.kill()
                child.join()
        print("gave up", self.claim.id, reason, flush=True)
        return "release", {"reason": reason, "notStarted": child.pid is None}

    def run(self):
        claim = self.claim
        try:
            sig = claim.persist(lambda: self.renew("ack"))
            threading.Thread(target=self.keep_alive, daemon=True).start()
            action, fields = self.supervise(sig)
            if self.progress != self.reported:
                with contextlib.suppress(Unavailable):
                    self.heartbeat()
            ending = claim.persist(lambda: claim.post(action, **fields))
            log.info("%s is %s", claim.id, ending["phase"])
            if "outputDropped" in ending:
                log.warning("%s: %s", claim.id, ending["outputDropped"])
        except Lost:
            log.warning("%s: the claim is lost", claim.id)
        finally:
            self.ended.set()


def main():
    parser = argparse.ArgumentParser(description="A Spindle worker.")
    parser.add_argument("--gateway", default="http://127.0.0.1:9470")
    parser.add_argument("--queue", default="default")
    parser.add_argument("--id", default=f"{socket.gethostname()}-{os.getpid()}")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    gateway = Gateway(args.gateway, os.environ.get("SPINDLE_TOKEN"))

    # The first signal lets the poll or spin under way finish. A second ends the worker at once.
    stopping = False

    def stop(number, _frame):
        nonlocal stopping
        stopping = True
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)

    while not stopping:
        try:
            answer = gateway.post("/claims", {"queue": args.queue, "worker": args.id, "wait": "2s"}, timeout=30)
        except Unavailable as error:
            log.warning("cannot claim: %s", error)
            time.sleep(1)
            continue
        for grant in answer["claims"]:
            Spin(Claim(gateway, grant)).run()


if __name__ == "__main__":
    try:
        main()
    except Refused as refusal:
        sys.exit(str(refusal))
