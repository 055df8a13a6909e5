"""What the gateway adds in front of an upstream that answers at once, and the streams it holds.

python benchmarks/hop.py [TOKENIZER]
"""

import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

NUM_REQUESTS, NUM_STREAMS = 1000, 500
FIRST = b'data: {"choices":[{"index":0,"delta":{"content":"Hello"}}]}\n\n'
LAST = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'


async def main() -> None:
    all_open = asyncio.Barrier(NUM_STREAMS + 1)
    may_end = asyncio.Event()

    async def answer(request: web.Request) -> web.StreamResponse:
        holds = b"hold" in await request.read()
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)
        await reply.write(FIRST)
        if holds:
            await may_end.wait()
        await reply.write_eof(LAST)
        return reply

    async def ask(url: str, text: str) -> float:
        body = {"model": "mock", "messages": [{"role": "user", "content": text}], "stream": True}
        started = time.perf_counter()
        async with session.post(f"{url}/chat/completions", data=json.dumps(body)) as reply:
            if text == "hold":
                await reply.content.readuntil(b"Hello")
                await all_open.wait()
            assert (await reply.content.read()).endswith(b"[DONE]\n\n")
        return time.perf_counter() - started

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    await (mock := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(mock, "127.0.0.1", 0, backlog=2048).start()
    direct = f"http://127.0.0.1:{mock.addresses[0][1]}/v1"

    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        tokenizer = sys.argv[1] if sys.argv[1:] else "cl100k_base"
        entry = (
            f"name = 'mock'\nupstream = '{direct}'\ntokenizer = '{tokenizer}'\nmax_context = 4096"
        )
        (config := Path(scratch, "inhouse.toml")).write_text(f"[[models]]\n{entry}")
        command = [sys.executable, "-m", "gateway", "serve", "--port=0", f"--config={config}"]
        server = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=log
        )
        try:
            assert server.stdout
            [through] = re.findall(r"http\S+", (await server.stdout.readline()).decode())
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                pairs = [
                    [await ask(url, "Hi") for url in (direct, through)] for _ in range(NUM_REQUESTS)
                ]
                bare, hopped = (
                    1000 * statistics.median(times) for times in zip(*pairs, strict=True)
                )
                print(
                    f"Median ms: {bare:.2f} direct, {hopped:.2f} through, {hopped - bare:.2f} added"
                )

                streams = asyncio.gather(*(ask(through, "hold") for _ in range(NUM_STREAMS)))
                await asyncio.wait_for(all_open.wait(), 60)
                busy = 1000 * statistics.median([await ask(through, "Hi") for _ in range(200)])
                resident = psutil.Process(server.pid).memory_info().rss / 1e6
                may_end.set()
                print(
                    f"{len(await streams)} open streams: {busy:.2f} ms through, {resident:.0f} MB"
                )
        finally:
            server.kill()
            await server.wait()
    await mock.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
