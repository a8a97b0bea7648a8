"""Where each published set comes from, and on what terms. The publisher's own terms prevail."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Publisher:
    where: str
    terms: str
    credit: str
    fetchable: bool = False


_COGWEAR = Publisher("the CogWear data set, on PhysioNet", "ODbL 1.0", "CogWear, PhysioNet")

SOURCES = {
    "bidmc": Publisher(
        "https://doi.org/10.13026/C2208R",
        "ODC-By 1.0",
        "Pimentel et al., IEEE TBME 64(8), 2017",
        fetchable=True,
    ),
    "sigd": Publisher(
        "https://github.com/Swinburne-Cybersecurity-Lab/SigD (the index) and "
        "https://physionet.org/content/mimic3wdb-matched/1.0/ (the signals)",
        "none stated for the index; the signals have those on their PhysioNet page",
        "Li et al., IJCNN 2023",
        fetchable=True,
    ),
    "tbme": Publisher(
        "https://doi.org/10.5683/SP2/NLB8IT (the 42 files named NNNN_8min.mat)",
        "for research, with no right to redistribute; read them there before you download",
        "Karlen et al., IEEE TBME 60(7), 2013",
    ),
    "aist": Publisher(
        "the One Month Wrist PPG Dataset, from AIST's AI Research Center",
        "MIT",
        "AIST AIRC, 2024",
    ),
    "cogwear-e4": _COGWEAR,
    "cogwear-galaxy": _COGWEAR,
    "galaxyppg": Publisher(
        "the GalaxyPPG data set, linked from its paper",
        "CC BY 4.0",
        "Park et al., Scientific Data 12:892, 2025",
    ),
    "stress-predict": Publisher(
        "the Stress-Predict data set, linked from its paper",
        "MIT",
        "Iqbal et al., Sensors 22(21):8135, 2022",
    ),
    "e4-stress-exercise": Publisher(
        "https://doi.org/10.13026/he0v-tf17", "ODC-By 1.0", "Hongn et al., PhysioNet, 2025"
    ),
    "mefar": Publisher(
        "https://doi.org/10.17632/z3g26tphnv.5", "CC BY 4.0", "MEFAR, Mendeley Data"
    ),
    "campanella": Publisher(
        "https://doi.org/10.17632/kb42z77m2g.2", "CC BY 4.0", "Campanella et al., Mendeley Data"
    ),
    "ppg-bp": Publisher(
        "the PPG-BP database, linked from its paper",
        "CC0",
        "Liang et al., Scientific Data 5:180020, 2018",
    ),
}
