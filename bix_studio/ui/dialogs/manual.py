"""The viewer for the manual that is installed with the package."""

from importlib.resources import files

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QTextDocument
from PySide6.QtWidgets import QTextBrowser, QWidget

from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.widgets.builders import create_button, create_vbox

MAX_IMAGE_WIDTH = 900
_PAGE_MARGINS = 80


class _ManualBrowser(QTextBrowser):
    """Scales images to `image_width`, since Qt shows them at full size, wider than the page."""

    @property
    def image_width(self) -> int:
        """The width of an image on a page that fits the screen."""
        screen_width = self.screen().availableSize().width()
        return min(MAX_IMAGE_WIDTH, screen_width - _PAGE_MARGINS - 20)

    def loadResource(self, resource_type: int, name: QUrl | str) -> object:
        content = super().loadResource(resource_type, name)
        if resource_type != QTextDocument.ResourceType.ImageResource.value:
            return content
        pixel_ratio = self.devicePixelRatio()
        image = QImage.fromData(content).scaledToWidth(
            int(self.image_width * pixel_ratio), Qt.TransformationMode.SmoothTransformation
        )
        image.setDevicePixelRatio(pixel_ratio)
        return image


class ManualDialog(Dialog):
    """Shows the manual. Closing only hides it, which preserves the page and scroll position."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "BIX Studio Manual", min_width=600)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose, False)
        self.browser = _ManualBrowser(openExternalLinks=True)
        self.resize(self.browser.image_width + _PAGE_MARGINS, 660)
        self.browser.setAccessibleName("Manual")
        contents_file = files("bix_studio.docs").joinpath("README.md")
        self.browser.setSource(QUrl.fromLocalFile(str(contents_file)))
        self.build_layout(
            create_vbox(self.browser),
            None,
            create_button("Back", self.browser.backward),
            create_button("Contents", self.browser.home),
            close_text="Close",
        )


def show_manual(window: QWidget) -> ManualDialog:
    """Show and return the manual dialog of `window`, creating it on first use."""
    dialog = window.findChild(ManualDialog) or ManualDialog(window)
    dialog.show()
    dialog.activateWindow()
    return dialog
