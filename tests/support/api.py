"""Calls of the HTTP API, with an httpx client."""


async def post(web, path, **body):
    response = await web.post(f"/api/{path}", json=body)
    assert response.is_success, response.text
    return response.json()


async def get(web, path, **query):
    response = await web.get(f"/api/{path}", params=query)
    assert response.is_success, response.text
    return response.json()


async def refusal(web, path, **body):
    """The status and the code with which a POST is refused."""
    response = await web.post(f"/api/{path}", json=body)
    assert response.is_error, response.text
    return response.status_code, response.json()["error"]["code"]


async def answers_with(web, url, status):
    return (await web.get(url)).status_code == status
