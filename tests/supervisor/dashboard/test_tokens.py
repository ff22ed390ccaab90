import re

import pytest
from playwright.async_api import expect

from support.dashboard import HOSTILE

pytestmark = pytest.mark.anyio


async def test_a_token_is_shown_once_reaches_its_agent_and_is_revoked(rig, served, panel):
    rig.configure(agents={"assistant": {}, "other": {}})
    reach = f"agent:{rig.services.file.current().agent('other').id}"
    page = await panel.submit(await panel.open("tokens"), "token", label=HOSTILE, reach=reach)
    headers = {"Authorization": "Bearer " + re.search(r"pepe_[\w-]{32}", page.text)[0]}
    assert [model["id"] for model in (await served.client.get("/v1/models", headers=headers)).json()["data"]] == [
        "other"
    ]
    page = await panel.open("tokens")
    assert HOSTILE in page.text
    assert not re.search(r"pepe_[\w-]{32}", page.html)
    (token,) = rig.services.file.current().document.api_tokens.keys() - {"test"}
    assert f"Revoked the token {token}." in (await panel.submit(page, f"{token}/revoke")).text
    assert (await served.client.get("/v1/models", headers=headers)).status_code == 401


@pytest.mark.slow
async def test_a_wrong_value_is_explained_beside_its_field_and_kept(tab):
    await tab.get_by_role("link", name="Tokens").click()
    await tab.get_by_label("Label").fill("x" * 201)
    await tab.get_by_role("button", name="Add token").click()
    await expect(tab.get_by_label("Label")).to_be_focused()
    await expect(tab.get_by_label("Label")).to_have_value("x" * 201)
    await expect(tab.get_by_label("Label")).to_have_accessible_description(re.compile("over 200 characters"))
