import re

import markdown

SECTION = """
## Door {n}

```lua
function open_door_{n}(player)
    if player.keys > {n} then
        local left = player.keys
        -- one key is used up
        player.keys = left - 1
    end
    return true
end
```
"""


def build():
    page = "".join(SECTION.format(n=n) for n in range(8))

    def render():
        html = markdown.markdown(page, extensions=["fenced_code", "codehilite"])
        return len(re.sub(r"<[^>]*>", "", html).split())

    return render
