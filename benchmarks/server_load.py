"""Throughput and a mixed load, against a `glibguard serve --reveal` on this machine.

    python benchmarks/server_load.py --port 8000
    python benchmarks/server_load.py waiting -n 12    # a short request alone, and during a long reply or prompt

`--reveal` lets an abstention be traced to its question. Memory is read from the server's metrics, which needs Linux.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from collections import Counter
from contextlib import suppress

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

COUNTRIES = """France Bhutan Japan Malawi Italy Suriname Egypt Palau Spain Eritrea Canada Tuvalu Germany Benin Peru
Belize Greece Burundi Kenya Moldova Norway Vanuatu Cuba Lesotho Poland Kiribati Chile Comoros Ireland Togo Thailand
Nauru Portugal Gabon Sweden Guyana Turkey Oman Austria Laos Mexico Chad Hungary Fiji Finland Samoa India Niger"""
QUESTIONS = [f"What is the capital of {country}?" for country in COUNTRIES.split()]
MALFORMED = [b"", b"{", b"\xff\xfe", b"[]", b'{"messages": 7}', b'{"messages": []}', b"[" * 5000, b" " * (2**20 + 1)]
CHAT = "/v1/chat/completions"
MAX_TOKENS = 12
ROUND = 16


def body(question, stream=False):
    return {"messages": [{"role": "user", "content": question}], "max_tokens": MAX_TOKENS, "stream": stream}


async def ask(client, question, stream=False):
    """The status, and for a reply its draft, its prompt's length and whether its text is its verdict's."""
    response = await client.post(CHAT, json=body(question, stream))
    if response.status_code != 200:
        return response.status_code, None
    if stream:
        chunks = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]
        if "error" in chunks[-1]:
            return chunks[-1]["error"]["code"], None
        text, verdict = "".join(c["choices"][0]["delta"].get("content", "") for c in chunks), chunks[-1]["glibguard"]
    else:
        text, verdict = response.json()["choices"][0]["message"]["content"], response.json()["glibguard"]
    return 200, (verdict["draft"], verdict["usage"]["prompt_tokens"], text == verdict["text"])


async def share(jobs, clients, do):
    """Have some clients work through the jobs, each starting its next as soon as it has a reply. Returns seconds."""
    left, started = iter(jobs), time.perf_counter()

    async def work():
        for job in left:
            await do(job)

    await asyncio.gather(*(work() for _ in range(clients)))
    return time.perf_counter() - started


async def metric(client, name):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


async def throughput(client):
    """Requests a second for 1 and 8 clients on the same questions, by round, and each question's reply when alone."""
    alone, rounds = {}, []

    async def answered(question):
        status, reply = await ask(client, question)
        if status != 200:
            raise SystemExit(f"The server answered {status}.")
        alone.setdefault(question, reply)

    for start in range(0, len(QUESTIONS), ROUND):
        questions = QUESTIONS[start : start + ROUND]
        one, eight = [len(questions) / await share(questions, clients, answered) for clients in (1, 8)]
        rounds.append({"one": round(one, 2), "eight": round(eight, 2), "ratio": round(eight / one, 2)})
    return rounds, alone


async def mixed(client, alone, requests=500, clients=32):
    """Of every ten requests, one is malformed, one is abandoned, three are streamed and five are plain."""
    rng, outcomes, health, memory = random.Random(0), Counter(), [], []

    async def send(number):
        question, kind = rng.choice(QUESTIONS), number % 10
        if number % (requests // 10) == 0:
            memory.append(round(await metric(client, "process_resident_memory_bytes") / 2**20))
        if kind == 0:
            content = MALFORMED[number // 10 % len(MALFORMED)]
            response = await client.post(CHAT, content=content, headers={"content-type": "application/json"})
            outcomes[f"malformed {response.status_code}"] += 1
        elif kind == 1:
            with suppress(httpx.ReadTimeout):
                patience = httpx.Timeout(60, read=rng.uniform(0.001, 3))
                await client.post(CHAT, json=body(question, number % 20 == 1), timeout=patience)
                outcomes["answered before leaving"] += 1
                return
            outcomes["left"] += 1
        else:
            status, reply = await ask(client, question, stream=kind < 5)
            outcomes[f"status {status}" if status != 200 else "own" if reply == alone[question] else "different"] += 1

    async def watch():
        while True:
            started = time.perf_counter()
            (await client.get("/health")).raise_for_status()
            health.append(1000 * (time.perf_counter() - started))
            await asyncio.sleep(0.2)

    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(watch())
        seconds = await share(range(requests), clients, send)
        watching.cancel()
    return {
        "seconds": round(seconds, 1),
        "outcomes": dict(outcomes),
        "health_ms": {"n": len(health), "median": round(statistics.median(health), 1), "max": round(max(health), 1)},
        "memory_mib": [*memory, round(await metric(client, "process_resident_memory_bytes") / 2**20)],
        "queued_after": await metric(client, "glibguard_queued"),
    }


async def waiting(client, pairs, tokens, words, delay):
    """Seconds for a short request alone, and from `delay` to 1.5 times `delay` seconds into a long one."""
    rng = random.Random(0)

    async def timed(question):
        started = time.perf_counter()
        if (status := (await ask(client, question))[0]) != 200:
            raise SystemExit(f"The server answered {status}.")
        return time.perf_counter() - started

    async def during(question, long):
        """Also whether the long request was still running at the end."""
        running = asyncio.create_task(client.post(CHAT, json=long))
        await asyncio.sleep(delay * rng.uniform(1, 1.5))
        seconds, outlasted = await timed(question), not running.done()
        (await running).raise_for_status()
        return seconds, outlasted

    def long_reply(country):
        return body(f"Write a long story about a journey through {country}.") | {"max_tokens": tokens}

    def long_prompt(country):
        return body(f"{' '.join(rng.choices(COUNTRIES.split(), k=words))}\nIs {country} in this list?")

    await timed("Who wrote Emma?")
    for long in (long_reply, long_prompt):
        rows = []
        for number, question in enumerate(QUESTIONS[:pairs]):
            # The judge remembers what it has read, so neither timing is the question's first.
            await timed(question)
            first = await timed(question) if number % 2 else None
            seconds, outlasted = await during(question, long(rng.choice(COUNTRIES.split())))
            rows.append((first or await timed(question), seconds, outlasted))
        alone, beside, outlasted = np.array(rows).T
        picks = np.random.default_rng(0).integers(pairs, size=(2000, pairs))
        low, high = np.percentile(beside[picks].sum(1) / alone[picks].sum(1), [2.5, 97.5])
        print(
            f"{long.__name__}: alone {alone.mean():.2f} s, during {beside.mean():.2f} s, "
            f"{beside.sum() / alone.sum():.2f}x ({low:.2f} to {high:.2f}), n={pairs}; "
            f"the long request was still running after {outlasted.sum():.0f}",
            flush=True,
        )


async def main(given):
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{given.port}", timeout=150, trust_env=False) as client:
        if given.part == "waiting":
            await waiting(client, given.n, given.tokens, given.words, given.delay)
            return
        rounds, alone = await throughput(client)
        samples = await metric(client, "glibguard_samples_sum") / await metric(client, "glibguard_samples_count")
        distinct = len(set(alone.values()))
        print(json.dumps({"per_second": rounds, "mean_samples": samples, "distinct_replies": distinct}), flush=True)
        print(json.dumps(await mixed(client, alone)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["load", "waiting"], default="load")
    parser.add_argument("-n", type=int, default=12, choices=range(1, len(QUESTIONS) + 1), metavar="PAIRS")
    parser.add_argument("--tokens", type=int, default=400, help="the most tokens in the long reply")
    parser.add_argument("--words", type=int, default=2000, help="the words in the long prompt")
    parser.add_argument("--delay", type=float, default=0.5, help="seconds from the long request to the short one")
    parser.add_argument("--port", type=int, default=8000)
    asyncio.run(main(parser.parse_args()))
