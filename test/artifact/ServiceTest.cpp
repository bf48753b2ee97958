// The engine's own thread, with clients on others.
#include "runtime/engine/Service.h"
#include "test/artifact/EngineFixture.h"

#include <future>

namespace diecast::test {
namespace {

using runtime::Ending;

class ServiceTest : public EngineFixture {
protected:
  ServiceTest() { manifest.batch = toySlots; }

  std::unique_ptr<runtime::Service> serve(runtime::ServiceOptions options = {}) {
    auto loadEngine = [this] {
      start(withoutReuse);
      return engine.get();
    };
    return std::move(
        *runtime::Service::start(loadEngine, [this] { engine.reset(); }, std::move(options)));
  }

  static runtime::Order orderOf(Ids prompt, int64_t count) {
    return {std::move(prompt), {.maxTokens = count}};
  }

  static Result<runtime::Progress> gather(runtime::Ticket &ticket) {
    runtime::Progress all;
    while (!all.ending) {
      auto news = ticket.take(std::chrono::seconds(1));
      DIECAST_TRY(news);
      for (const runtime::Progress &progress : news->progress) {
        all.ids.insert(all.ids.end(), progress.ids.begin(), progress.ids.end());
        all.ending = progress.ending;
      }
    }
    return all;
  }
};

TEST_F(ServiceTest, ClientsWithinTheCapacityAreNeverRefused) {
  constexpr int clientCount = 8;
  auto service = serve({.capacity = clientCount});
  auto converse = [&](int client) {
    for (int turn = 0; turn < 50; ++turn) {
      Ids prompt = promptOf(1 + turn * 3, client);
      auto ticket = *service->submit({orderOf(prompt, turn)}, /*streams=*/turn % 2 == 0);
      ASSERT_TRUE(ticket);
      if (turn % 5 == 0)
        ticket->cancel();
      auto whole = gather(*ticket);
      ASSERT_TRUE(whole);
      EXPECT_EQ(
          whole->ids,
          continuationOf(prompt, whole->ending == Ending::Cancelled ? whole->ids.size() : turn));
    }
  };
  std::vector<std::future<void>> clients(clientCount);
  for (int client = 0; client < clientCount; ++client)
    clients[client] = std::async(std::launch::async, converse, client);
  clients.clear();
  EXPECT_EQ(service->counts().unfinished, 0U);
  EXPECT_FALSE(*service->submit(std::vector(clientCount + 1, orderOf({1}, 1)), false));
}

TEST_F(ServiceTest, NotANumberFailsOnlyItsOwnTicket) {
  device.nanAfter = 20;
  auto service = serve();
  auto bad = *service->submit({orderOf(promptOf(15), 10)}, true);
  auto good = *service->submit({orderOf(promptOf(30), 10)}, true);
  EXPECT_EQ(gather(*bad).error().message, runtime::explainNotANumber().message);
  EXPECT_EQ(gather(*good)->ids, continuationOf(promptOf(30), 10));
  EXPECT_TRUE(service->health());
}

TEST_F(ServiceTest, ACancelEndsTheOrdersThatStillWait) {
  auto service = serve();
  auto ticket = *service->submit(std::vector(5000, orderOf({1}, 200)), /*streams=*/false);
  while (!ticket->take(std::chrono::seconds(1))->hasBegun) {
  }
  ticket->cancel();
  Result<runtime::Ticket::News> news = ticket->take({});
  while (!news->isLast)
    news = ticket->take(std::chrono::seconds(1));
  EXPECT_EQ(news->progress.size(), 5000U);
  EXPECT_EQ(news->progress.back().ending, Ending::Cancelled);
  EXPECT_EQ(service->counts().unfinished, 0U);
}

TEST_F(ServiceTest, TicketsOutliveIt) {
  auto service = serve();
  auto ticket = *service->submit(std::vector(100, orderOf({1}, 200)), false);
  service.reset();
  EXPECT_FALSE(engine);
  auto news = ticket->take({});
  EXPECT_TRUE(!news || news->isLast);
}

TEST_F(ServiceTest, AFailureToLoadIsReturned) {
  auto refuse = []() -> Result<runtime::Engine *> { return Error{"no device"}; };
  EXPECT_EQ(runtime::Service::start(refuse, [] {}).error().message, "no device");
}

} // namespace
} // namespace diecast::test
