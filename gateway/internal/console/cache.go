package console

import (
	"context"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const cacheFor = 3 * time.Second

// A cache shares one costly reading among all who ask at about the same time.
// They must not change it.
type cache[T any] struct {
	load    func(context.Context) (T, error)
	flights singleflight.Group

	mu      sync.Mutex
	value   T
	expires time.Time
	era     int // rises at each drop, so that a reading begun before it is not used after
}

func (c *cache[T]) get(ctx context.Context) (T, error) {
	c.mu.Lock()
	value, fresh, era := c.value, time.Now().Before(c.expires), c.era
	c.mu.Unlock()
	if fresh {
		return value, nil
	}
	shared, err, _ := c.flights.Do(strconv.Itoa(era), func() (any, error) {
		// Others may be waiting, so the reading outlives the client that began it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pageTimeout)
		defer cancel()
		value, err := c.load(ctx)

		c.mu.Lock()
		defer c.mu.Unlock()
		if err == nil && era == c.era {
			c.value, c.expires = value, time.Now().Add(cacheFor)
		}
		return value, err
	})
	return shared.(T), err
}

func (c *cache[T]) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expires = time.Time{}
	c.era++
}
