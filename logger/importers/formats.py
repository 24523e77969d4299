"""The table of the formats that simlog imports."""

from typing import Any

from simlog.logger.importers.bags.importer import BagImporter
from simlog.logger.importers.carmaker.importer import ErgImporter
from simlog.logger.importers.donkey import DonkeyImporter
from simlog.logger.importers.mdf import MdfImporter
from simlog.logger.importers.motec import MotecImporter
from simlog.logger.importers.protocol import Importer
from simlog.logger.importers.tables.importer import TableImporter
from simlog.logger.importers.udacity import UdacityImporter

IMPORTERS: tuple[Importer[Any], ...] = (
    BagImporter(),
    UdacityImporter(),
    DonkeyImporter(),
    ErgImporter(),
    MotecImporter(),
    MdfImporter(),
    TableImporter(),
)
"""A file goes to the first importer that finds it, so the general table importer is last."""
