package main

import (
	"slices"
	"strings"
)

func validTopic(topic string) bool { return topic != "" && !strings.Contains(topic, "#") }

func validFilter(filter string) bool {
	stem, wild := strings.CutSuffix(filter, "/#")
	return filter == "#" || wild && stem == "" || validTopic(stem)
}

// matches reports whether a valid filter matches a topic.
func matches(filter, topic string) bool {
	if filter == "#" {
		return topic[0] != '$'
	}
	if prefix, wild := strings.CutSuffix(filter, "#"); wild {
		return strings.HasPrefix(topic, prefix) || topic == prefix[:len(prefix)-1] && !*otherChoices
	}
	return filter == topic
}

func levels(name string) []string {
	if *emptyLevels {
		return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
	}
	return strings.Split(name, "/")
}

// A node is one level of the subscription tree.
type node struct {
	parent      *node
	name        string
	children    map[string]*node
	exact, wild []*conn
}

type tree struct {
	root    node
	lookups uint64
}

// locate returns a filter's node and its list of subscribers, making the nodes that are missing.
func (t *tree) locate(filter string) (*node, *[]*conn) {
	n := &t.root
	for _, name := range levels(filter) {
		if name == "#" {
			return n, &n.wild
		}
		if n.children == nil {
			n.children = map[string]*node{}
		}
		if n.children[name] == nil {
			n.children[name] = &node{parent: n, name: name}
		}
		n = n.children[name]
	}
	return n, &n.exact
}

func (t *tree) add(filter string, c *conn) {
	_, list := t.locate(filter)
	*list = append(*list, c)
}

func (t *tree) remove(filter string, c *conn) {
	leaf, list := t.locate(filter)
	if i := slices.Index(*list, c); i >= 0 {
		*list = slices.Delete(*list, i, i+1)
	}
	for n := leaf; n.parent != nil && len(n.children)+len(n.wild) == 0; n = n.parent {
		if len(n.exact) > 0 && (n == leaf || !*pruneParent) {
			break
		}
		delete(n.parent.children, n.name)
	}
}

// subscribers returns each client that has a filter for the topic, once.
func (t *tree) subscribers(topic string) (found []*conn) {
	t.lookups++
	collect := func(list []*conn) {
		for _, c := range list {
			if c.mark != t.lookups || *adjacentDedupe {
				c.mark = t.lookups
				found = append(found, c)
			}
		}
	}
	n := &t.root
	for _, name := range levels(topic) {
		if n != &t.root || topic[0] != '$' {
			collect(n.wild)
		}
		if n = n.children[name]; n == nil {
			break
		}
	}
	if n != nil {
		if !*otherChoices {
			collect(n.wild)
		}
		collect(n.exact)
	}
	if *adjacentDedupe {
		return slices.Compact(found)
	}
	return found
}
