"""A property whose setter torch.compile follows."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from builtins import property as settable
else:

    class settable(property):
        """torch 2.11 skips, in silence, a setter that is reached through C."""

        def __set__(self, owner: Any, value: Any) -> None:
            self.fset(owner, value)


__all__ = ["settable"]
