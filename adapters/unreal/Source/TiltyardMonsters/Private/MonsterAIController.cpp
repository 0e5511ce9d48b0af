#include "MonsterAIController.h"

#include "Engine/GameInstance.h"
#include "MonsterDirector.h"

int32 AMonsterAIController::GetNextAction(
    const TArray<float>& Own, const TArray<float>& Entities, const TArray<bool>& Legal, FString& Name)
{
    Name = FString();
    if (!Director()) return tiltyard::runtime::kNoAction;
    if (!Npc) FightingAs = Species;
    tiltyard::runtime::Runtime& Core = Director()->RuntimeOf(FightingAs);
    if (!Npc)
    {
        const tiltyard::runtime::Player Foe = Director()->Player.ForCore();
        Npc = Core.begin(&Foe, bSuitsThePlayer ? std::nullopt : std::optional<float>(1.0f), bIsRemote);
    }
    static_assert(sizeof(bool) == sizeof(uint8_t), "flags are read as bytes");
    const int32 Action = Core.decide({
        Npc,
        {Own.GetData(), static_cast<size_t>(Own.Num())},
        {Entities.GetData(), static_cast<size_t>(Entities.Num())},
        {reinterpret_cast<const uint8_t*>(Legal.GetData()), static_cast<size_t>(Legal.Num())},
    });
    if (Action != tiltyard::runtime::kNoAction) Name = UTF8_TO_TCHAR(Core.layout()->actions[Action].c_str());
    return Action;
}

void AMonsterAIController::EndFight(EMonsterOutcome Outcome, float Rating, FString Broken)
{
    if (!Npc || !Director()) return;
    const std::optional<float> Given = Rating < 0 ? std::nullopt : std::optional<float>(Rating);
    Director()->RuntimeOf(FightingAs).end(Npc, {static_cast<tiltyard::runtime::Outcome>(Outcome), Given, TCHAR_TO_UTF8(*Broken)});
    Npc = 0;
}

void AMonsterAIController::EndPlay(const EEndPlayReason::Type Reason)
{
    EndFight(EMonsterOutcome::Left);
    Super::EndPlay(Reason);
}

UMonsterDirector* AMonsterAIController::Director() const
{
    const UGameInstance* Game = GetGameInstance();
    return Game ? Game->GetSubsystem<UMonsterDirector>() : nullptr;
}
