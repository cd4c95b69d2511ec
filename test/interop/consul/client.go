// Drives an agent with Consul's official Go client, and prints what it sees at each step.
// CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN name the agent.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/hashicorp/consul/api"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Follows the service with blocking queries until `count` instances pass.
func await(client *api.Client, count int) {
	options := &api.QueryOptions{WaitTime: time.Minute, Filter: `Service.Meta.team == "a"`}
	for {
		entries, meta, err := client.Health().Service("web", "blue", true, options)
		check(err)
		if len(entries) == count {
			fmt.Println("passing", count, "leader", meta.KnownLeader)
			for _, entry := range entries {
				service := entry.Service
				fmt.Println(service.ID, service.Address, service.Port, service.Weights.Passing)
			}
			return
		}
		options.WaitIndex = meta.LastIndex
	}
}

func printStatus(agent *api.Agent) {
	checks, err := agent.Checks()
	check(err)
	fmt.Println("beat", checks["beat"].Status, "of", len(checks))
}

func main() {
	client, err := api.NewClient(api.DefaultConfig())
	check(err)
	agent := client.Agent()
	name, err := agent.NodeName()
	check(err)
	fmt.Println("node", name)

	check(agent.ServiceRegister(&api.AgentServiceRegistration{
		ID: "web-1", Name: "web", Address: "127.0.0.1", Port: 81,
		Tags: []string{"blue"}, Meta: map[string]string{"team": "a"},
		Weights: &api.AgentWeights{Passing: 3, Warning: 1},
		Check:   &api.AgentServiceCheck{CheckID: "beat", TTL: "1m"},
	}))
	printStatus(agent)
	go func() { check(agent.UpdateTTL("beat", "fine", api.HealthPassing)) }()
	await(client, 1)
	check(agent.EnableServiceMaintenance("web-1", "disk"))
	printStatus(agent)
	await(client, 0)
	check(agent.DisableServiceMaintenance("web-1"))
	check(agent.PassTTL("beat", ""))
	await(client, 1)
	check(agent.ServiceDeregister("web-1"))
	await(client, 0)
}
