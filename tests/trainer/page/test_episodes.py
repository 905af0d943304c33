"""The player of episodes, in Chromium."""

from functools import partial

import pytest

from envbridge_trainer.storage.folder import RunFolder
from tests.integration.commands import against
from tests.support import wait_until
from tests.trainer.evaluation.games import cliff, train
from tests.trainer.page import test_browser
from tests.trainer.page.test_browser import LOWEST_CONTRAST, MARKUP, expect, serving

browser, page = test_browser.browser, test_browser.page

pytestmark = pytest.mark.slow

# The first column of the frame that is lit.
LIT = """(image) => image.decode().then(() => {
  const context = new OffscreenCanvas(20, 20).getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 10, 20, 1).data.findIndex((x, i) => i % 4 === 1 && x) >> 2;
})"""


def test_episodes_are_played_back_step_by_step(page, tmp_path):
    game = partial(cliff, name=MARKUP, camera=True)
    run = train(game, tmp_path, max_steps=3000)
    position, figures = page.locator(".position"), page.locator(".player dd")
    with serving(tmp_path) as server:
        page.goto(server.url)
        expect(page.locator(".episodes")).to_contain_text("envbridge eval ppo")
        assert against(game, "eval", run, "--episodes", 32, "--seed", 1)[0] == 0
        expect(page.locator(".evaluated > .scroller tr")).to_have_count(33)
        expect(page.locator(".evaluated tr.focused")).to_contain_text("-1004lost1")
        expect(position).to_have_text("Step 0 of 4")

        page.locator(".surprises button").first.click()
        expect(position).to_have_text("Step 1 of 4")
        assert float(figures.nth(2).text_content()) > 0
        page.get_by_label("One step on").click()
        expect(position).to_have_text("Step 2 of 4")
        assert float(figures.nth(2).text_content()) < -50
        assert page.locator(".player img.frame").evaluate(LIT) == 10
        seen = page.locator(".histories").first.locator("td:last-child")
        expect(seen).to_have_text(["0", "0", "1", "0", "1"])
        page.wait_for_event("requestfinished", lambda request: "run.json" in request.url)
        expect(position).to_have_text("Step 2 of 4")  # the page's polls leave it where it is

        page.get_by_role("button", name="Best: 100").click()
        page.get_by_role("button", name="Play").click()
        expect(figures.nth(1)).to_have_text("won")
        expect(figures.first).to_have_text("100")
        page.locator(".timeline .u-over").click(position={"x": 2, "y": 20})
        expect(position).to_have_text("Step 0 of 4")
        assert page.title() == "envbridge" and page.locator("img[src=x]").count() == 0

        page.set_viewport_size({"width": 390, "height": 800})
        wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 390, 60)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(LOWEST_CONTRAST) >= 4.5

        RunFolder(run).episodes.write_bytes(b'{"format": 1, "beha')
        expect(page.locator(".episodes")).to_contain_text("damaged")
