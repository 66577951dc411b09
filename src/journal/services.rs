//! What the journal says of an episode's background processes.

use std::collections::BTreeSet;

use crate::protocol::services::Services;

#[derive(Clone, Debug, Default)]
pub struct ServiceRecord {
    pub running: Services,
    /// What an interruption ended, until the Worker is told.
    pub lost: Services,
    /// The ports that the step's set-up had opened when the Worker began.
    pub set_up_ports: BTreeSet<u16>,
    /// Those of them that an interruption closed. A Worker cannot be expected to bring them back.
    lost_set_up_ports: BTreeSet<u16>,
    /// An interruption made the compose services start again from their files, without what they held in memory.
    pub has_restarted_containers: bool,
}

impl ServiceRecord {
    /// No process outlives an attempt, or passes to a fork.
    pub(super) fn interrupt(&mut self) {
        let Services { commands, ports, containers } = std::mem::take(&mut self.running);
        self.has_restarted_containers |= !containers.is_empty();
        self.lost.containers.extend(containers);
        self.lost_set_up_ports.extend(ports.intersection(&self.set_up_ports));
        self.lost.commands.extend(commands);
        self.lost.ports.extend(ports);
    }

    pub(super) fn change(&mut self, running: &Services) {
        self.lost.commands = &self.lost.commands - &running.commands;
        self.lost.ports = &self.lost.ports - &running.ports;
        self.running = running.clone();
    }

    /// All that the Worker believes to be running.
    pub fn as_left(&self) -> Services {
        Services {
            commands: &self.running.commands | &self.lost.commands,
            ports: &self.running.ports | &self.lost.ports,
            containers: &self.running.containers | &self.lost.containers,
        }
    }

    /// The ports that would be open now, but for an interruption.
    pub fn missing_ports(&self) -> BTreeSet<u16> {
        &(&self.lost.ports | &self.lost_set_up_ports) - &self.running.ports
    }

    /// Whether a server is lost that the Worker started, and not the set-up.
    pub fn has_lost_own_ports(&self) -> bool {
        !self.lost.ports.is_subset(&self.set_up_ports)
    }

    /// Whether tests could have found a server here, which no snapshot holds.
    pub fn has_ports(&self) -> bool {
        let has_containers = !self.running.containers.is_empty() || self.has_restarted_containers;
        has_containers || !self.running.ports.is_empty() || !self.missing_ports().is_empty()
    }
}
