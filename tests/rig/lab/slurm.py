"""A Slurm cluster of one node, which is also its login host."""

import os
import re

from tests.rig.fleet import wait_for
from tests.rig.lab import files
from tests.rig.lab.host import Host

# select/linear gives a job the whole node, so any second job queues.
_CONFIGURATION = """\
ClusterName=lab
SlurmctldHost={name}
SlurmUser=root
AuthType=auth/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/linear
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldLogFile=/var/log/slurmctld
SlurmdLogFile=/var/log/slurmd
NodeName={name} CPUs={cpus}
PartitionName=main Nodes={name} Default=YES MaxTime=INFINITE State=UP
"""
_DAEMON = re.compile(r"(munged|slurmctld|slurmd|\S* slurmscriptd)\b")
_START = """
set -e
mkdir -p /run/munge /var/lib/munge /var/log/munge /var/spool/slurmctld /var/spool/slurmd
munged
slurmctld -c
slurmd -c
"""


class Cluster(Host):
    partition = "main"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        configuration = _CONFIGURATION.format(name=self.name.partition(".")[0], cpus=os.cpu_count())
        files.write_file(files.make_folder(self.root / "etc/slurm") / "slurm.conf", configuration)
        files.write_file(files.make_folder(self.root / "etc/munge", 0o700) / "munge.key", os.urandom(64).hex(), 0o600)

    def start(self):
        super().start()
        started = self.run("umask 022" + _START, user="root")
        assert started.returncode == 0, started.stderr
        wait_for(lambda: self.run("sinfo --noheader --format=%t").stdout.strip() == "idle", 60)

    @property
    def prefix(self):
        """The words that run a command on the login host as its user, until the next reboot."""
        # nsenter stays as the command's parent and passes on no signal, so the command must notice its death.
        return [*self.enter(), "setpriv", "--pdeathsig", "TERM"]

    def processes(self):
        return [(pid, command) for pid, command in super().processes() if not _DAEMON.match(command)]
